// SPDX-License-Identifier: GPL-2.0
/* Shims that reach into netfs's requests and the clients' inodes. */

#include <linux/fs.h>
#include <linux/fs_context.h>
#include <linux/iversion.h>
#include <linux/nfs_fs.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>

#include "shims.h"

#include <trace/events/netfs.h>

#ifndef CONFIG_TRACEPOINTS
#error "Larder needs CONFIG_TRACEPOINTS to see short replies"
#endif

bool larder_read_uses_copy(const struct netfs_io_request *rreq,
			   const struct netfs_cache_resources *cres)
{
	const struct netfs_io_request *copy = READ_ONCE(rreq->copy_to_cache);

	if (IS_ERR_OR_NULL(copy) || &copy->cache_resources != cres)
		return false;
	/* The collector drops its reference after its last store to the copy. */
	return atomic_read_acquire(&rreq->ref.refs) != 0;
}

static void download_probe(void *callback, struct netfs_io_subrequest *subreq,
			   enum netfs_sreq_trace what)
{
	const struct netfs_cache_ops *ops;

	if (what != netfs_sreq_trace_terminated || subreq->source != NETFS_DOWNLOAD_FROM_SERVER)
		return;
	ops = subreq->rreq->cache_resources.ops;
	if (ops && ops->prepare_read == larder_prepare_read_thunk)
		((larder_download_callback)callback)(subreq);
}

int larder_watch_downloads(larder_download_callback callback)
{
	return register_trace_netfs_sreq(download_probe, callback);
}

void larder_unwatch_downloads(larder_download_callback callback)
{
	unregister_trace_netfs_sreq(download_probe, callback);
	tracepoint_synchronize_unregister();
}

bool larder_download_is_uptodate(const struct netfs_io_subrequest *subreq)
{
	pgoff_t first = subreq->start >> PAGE_SHIFT;
	pgoff_t last = (subreq->start + subreq->len - 1) >> PAGE_SHIFT;
	struct folio *folio;
	unsigned long index;

	guard(rcu)();
	xa_for_each_range(&subreq->rreq->mapping->i_pages, index, folio, first, last)
		if (xa_is_value(folio) || !folio_test_uptodate(folio))
			return false;
	return true;
}

void larder_complete_download(struct netfs_io_subrequest *subreq)
{
	WRITE_ONCE(subreq->transferred, subreq->len);
}

/* Keep the folios that a read has not unlocked yet from being stored. */
void larder_cancel_caching(struct netfs_io_request *rreq)
{
#ifdef NETFS_RREQ_CANCEL_CACHING
	set_bit(NETFS_RREQ_CANCEL_CACHING, &rreq->flags);
#else
	larder_retire_data(rreq->cache_resources.cache_priv);
#endif
}

/*
 * Netfs retries a failed read of the cache from the server, but offers the
 * result only if the folios were marked for that. They are locked.
 */
void larder_store_retry(struct netfs_io_subrequest *subreq, u64 start, u64 end)
{
#ifdef NETFS_RREQ_CANCEL_CACHING
	struct netfs_io_request *rreq = subreq->rreq;
	struct folio *folio;
	unsigned long index;

	start = max_t(u64, start, subreq->start);
	end = min_t(u64, end, subreq->start + subreq->len);
	if (start >= end)
		return;

	guard(rcu)();
	xa_for_each_range(&rreq->mapping->i_pages, index, folio, start >> PAGE_SHIFT,
			  (end - 1) >> PAGE_SHIFT) {
		if (xa_is_value(folio))
			continue;
		if (!test_bit(NETFS_RREQ_USE_PGPRIV2, &rreq->flags)) {
			if (!folio_get_private(folio))
				folio_attach_private(folio, NETFS_FOLIO_COPY_TO_CACHE);
		} else if (!folio_test_private_2(folio)) {
			folio_start_private_2(folio);
		}
	}
#else
	set_bit(NETFS_SREQ_COPY_TO_CACHE, &subreq->flags);
#endif
}

/* The clients that update several attributes at once do so under i_lock. */
void larder_inode_attributes(struct inode *inode, struct larder_attributes *out)
{
	guard(spinlock)(&inode->i_lock);
	*out = (struct larder_attributes) {
		.mtime = inode_get_mtime(inode),
		.ctime = inode_get_ctime(inode),
		.size = i_size_read(inode),
	};
	if (inode->i_sb->s_magic == CEPH_SUPER_MAGIC)
		out->change = inode_peek_iversion_raw(inode);
	if (inode->i_sb->s_magic != NFS_SUPER_MAGIC)
		return;
	/* Before version 4, the client makes this up from the change time. */
	if (NFS_PROTO(inode)->version == 4)
		out->change = inode_peek_iversion_raw(inode);
	out->in_doubt = NFS_I(inode)->cache_validity &
			(NFS_INO_INVALID_CHANGE | NFS_INO_INVALID_MTIME | NFS_INO_INVALID_SIZE);
}

bool larder_would_drop(struct inode *inode)
{
	guard(spinlock)(&inode->i_lock);
	return inode->i_sb->s_op->drop_inode(inode);
}

/* A read holds the fid of the open file, and the reply to the open has set its qid. */
u64 larder_9p_opened_path(const struct netfs_io_request *rreq)
{
	const struct p9_fid *fid = rreq->netfs_priv;

	return fid->qid.path;
}

/*
 * The one public trace of a purge is that cifs_revalidate_mapping() sets the
 * zero point to the file's size. Moving it one byte further shows the next one,
 * and is harmless: before the zero point, netfs asks the server.
 */
bool larder_smb_was_purged(struct inode *inode)
{
	u64 size;

	guard(spinlock)(&inode->i_lock);
	size = netfs_read_remote_i_size(inode);
	if (netfs_read_zero_point(inode) > size)
		return false;
	netfs_write_zero_point(inode, size + 1);
	return true;
}

int larder_smb_revalidate(struct netfs_io_request *rreq, bool forced)
{
	struct inode *inode = rreq->inode;
	/* cifs_getattr() uses no mount. */
	struct path path = { .dentry = d_find_any_alias(inode) };
	struct kstat stat = {};
	int error;

	if (!path.dentry)
		return -ENOENT;
	/* With no field asked for, it waits for no folio; ours are locked. */
	error = inode->i_op->getattr(&nop_mnt_idmap, &path, &stat, 0,
				     forced ? AT_STATX_FORCE_SYNC : AT_STATX_SYNC_AS_STAT);
	dput(path.dentry);
	if (error || i_size_read(inode) == rreq->i_size)
		return error;

	/*
	 * The reader will see the new size, and must not find zeros after the old
	 * one. The folio with those may be dirty or mapped. Waiting for it is safe
	 * only because it lies beyond the ones that this read has locked.
	 */
	if (rreq->i_size > rreq->start + rreq->len) {
		loff_t last = rreq->i_size - 1;

		filemap_write_and_wait_range(rreq->mapping, last, last);
		invalidate_inode_pages2_range(rreq->mapping, last >> PAGE_SHIFT, last >> PAGE_SHIFT);
	}
	rreq->i_size = i_size_read(inode);
	larder_smb_was_purged(inode);
	invalidate_mapping_pages(rreq->mapping, 0, ULONG_MAX);
	return 0;
}
