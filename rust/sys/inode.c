// SPDX-License-Identifier: GPL-2.0
/* What Rust cannot read of an inode by itself. */

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/pagemap.h>

#include "series.h"
#include "shims.h"

umode_t larder_inode_mode(const struct inode *inode)
{
	return READ_ONCE(inode->i_mode);
}

bool larder_inode_is_roots(const struct inode *inode)
{
	return uid_eq(READ_ONCE(inode->i_uid), GLOBAL_ROOT_UID);
}

bool larder_inode_is_callers(const struct inode *inode)
{
	return uid_eq(inode->i_uid, current_fsuid());
}

/* Hashes one of the inode's paths from the root of its filesystem. */
int larder_inode_path_hash(struct inode *inode, u64 *hash)
{
	char *buffer __free(kfree) = kmalloc(PATH_MAX, GFP_NOFS | __GFP_NOWARN);
	struct dentry *dentry;
	const char *path;

	if (!buffer)
		return -ENOMEM;
	dentry = d_find_any_alias(inode);
	if (!dentry)
		return -ENOENT;
	path = dentry_path_raw(dentry, buffer, PATH_MAX);
	dput(dentry);
	if (IS_ERR(path))
		return PTR_ERR(path);
	*hash = xxh64(path, strlen(path), 0);
	return 0;
}

/*
 * Writes the inode's path from the root of its filesystem, and returns the length. That is 0 if it
 * does not fit, or if the inode has several names: another may be one that the caller must not see.
 * It does not sleep, and so can take no reference to the dentry.
 */
size_t larder_inode_only_path(struct inode *inode, char *buffer, size_t size)
{
	struct dentry *alias, *only = NULL;
	const char *path;
	size_t len;

	guard(rcu)();
	scoped_guard(spinlock, &inode->i_lock) {
		for_each_alias(alias, inode) {
			if (only)
				return 0;
			only = alias;
		}
	}
	if (!only || IS_ROOT(only))
		return 0;
	path = dentry_path_raw(only, buffer, size);
	if (IS_ERR(path))
		return 0;
	len = strlen(path);
	memmove(buffer, path, len);
	return len;
}

bool larder_inode_directory_ctime(struct inode *inode, struct timespec64 *ctime)
{
	struct dentry *dentry = d_find_any_alias(inode), *parent;
	bool is_known;

	if (!dentry)
		return false;
	parent = dget_parent(dentry);
	is_known = parent != dentry;
	*ctime = inode_get_ctime(d_inode(parent));
	dput(parent);
	dput(dentry);
	return is_known;
}

loff_t larder_inode_size(const struct inode *inode)
{
	return i_size_read(inode);
}

bool larder_inode_has_writer(const struct inode *inode)
{
	return inode_is_open_for_write(inode);
}

bool larder_inode_is_mapped(const struct inode *inode)
{
	return mapping_mapped(inode->i_mapping);
}

bool larder_inode_is_encrypted(const struct inode *inode)
{
	return IS_ENCRYPTED(inode);
}

bool larder_inode_is_unclean(struct inode *inode)
{
	return mapping_tagged(inode->i_mapping, PAGECACHE_TAG_DIRTY) ||
	       mapping_tagged(inode->i_mapping, PAGECACHE_TAG_WRITEBACK) ||
	       larder_has_unclean_aside(inode);
}
