/* SPDX-License-Identifier: GPL-2.0 */
/* The C side of rust/sys/, and the input of bindgen. */
#ifndef LARDER_SHIMS_H
#define LARDER_SHIMS_H

#include <linux/anon_inodes.h>
#include <linux/folio_queue.h>
#include <linux/fscache-cache.h>
#include <linux/larder.h>
#include <linux/magic.h>
#include <linux/namei.h>
#include <linux/netfs.h>
#include <linux/proc_fs.h>
#include <linux/sort.h>
#include <linux/statfs.h>
#include <linux/suspend.h>
#include <linux/xxhash.h>

#include "trace.h"

/* bindgen cannot evaluate these macros. */
enum larder_ioctl {
	LARDER_RESIDENT = LARDER_IOC_RESIDENT,
	LARDER_WARM = LARDER_IOC_WARM,
	LARDER_PIN = LARDER_IOC_PIN,
	LARDER_UNPIN = LARDER_IOC_UNPIN,
	LARDER_EVICT = LARDER_IOC_EVICT,
	LARDER_EVICT_VOLUME = LARDER_IOC_EVICT_VOLUME,
	LARDER_SYNC = LARDER_IOC_SYNC,
	LARDER_PIN_AT = LARDER_IOC_PIN_AT,
	LARDER_RELEASE = LARDER_IOC_RELEASE,
	LARDER_PIN_USAGE = LARDER_IOC_PIN_USAGE,
	LARDER_ACCOUNT = LARDER_IOC_ACCOUNT,
	LARDER_SET_VOLUME = LARDER_IOC_SET_VOLUME,
	LARDER_PRUNE_VOLUME = LARDER_IOC_PRUNE_VOLUME,
	LARDER_VERIFY = LARDER_IOC_VERIFY,
	LARDER_IDENTIFY = LARDER_IOC_IDENTIFY,
	LARDER_SWEEP = LARDER_IOC_SWEEP,
	LARDER_HOLDINGS = LARDER_IOC_HOLDINGS,
	LARDER_LOG_OPENS = LARDER_IOC_LOG_OPENS,
	LARDER_WATCH_MOUNT = LARDER_IOC_WATCH_MOUNT,
};

enum larder_lookup {
	LARDER_LOOKUP_DIRECTORY = LOOKUP_FOLLOW | LOOKUP_DIRECTORY,
	LARDER_LOOKUP_SUBDIRECTORY = LARDER_LOOKUP_DIRECTORY | LOOKUP_NO_SYMLINKS | LOOKUP_NO_XDEV,
};

/* Memory, counters and hashes */
unsigned int larder_nofs_save(void);
void larder_nofs_restore(unsigned int flags);
u64 larder_total_memory(void);
u64 __percpu *larder_counters_alloc(size_t size);
void larder_counter_add(u64 __percpu *counter, u64 amount);
u64 larder_counter_sum(u64 __percpu *counter);
u64 larder_siphash(const void *data, size_t len, u64 key0, u64 key1);

/* Threads and work */
struct task_struct *larder_thread_run(int (*body)(void *), void *data, const char *name);
void larder_init_completion(struct completion *completion);
struct workqueue_struct *larder_workqueue_alloc(const char *name);
void larder_work_queue(struct workqueue_struct *queue, struct work_struct *work, work_func_t body);
int larder_pm_register(struct notifier_block *block);
void larder_pm_unregister(struct notifier_block *block);
void larder_cond_resched(void);
bool larder_module_is_used(void);
void larder_wait_for_callback_tails(void);

/* Credentials and files */
u32 larder_online_cpus(void);
u32 larder_caller_job(void);
u32 larder_caller_uid(void);
bool larder_caller_in_group(u32 gid);
u32 larder_caller_program(char name[TASK_COMM_LEN]);
u32 larder_opener_uid(const struct file *file);
bool larder_opener_is_admin(const struct file *file);
struct cred *larder_kernel_cred(void);
const struct cred *larder_override_creds(const struct cred *cred);
void larder_revert_creds(const struct cred *cred);
void larder_put_cred(const struct cred *cred);
int larder_secctx_to_secid(const char *label, u32 len, u32 *secid);
const struct path *larder_file_path(const struct file *file);
bool larder_is_frozen(const struct super_block *sb);
unsigned int larder_sector_size(const struct super_block *sb);
int larder_make_directory(const struct path *parent, const char *name, umode_t mode);
int larder_remove(const struct path *parent, const char *name);
bool larder_dentry_name(struct dentry *dentry, char *name, size_t size);
int larder_try_flock(struct file *file, bool take);
int larder_forbid_readahead(struct file *file);
int larder_drop_pages(struct file *file, loff_t pos, size_t len, bool written);
bool larder_disk_takes_nowait(const struct file *file);
void larder_flush_plug(void);
bool larder_has_direct_io(const struct file *file);
void larder_kiocb_init(struct kiocb *iocb, struct file *file, loff_t pos, bool nowait);
void larder_kvec_iter(struct iov_iter *iter, bool dest, const struct kvec *parts, size_t count,
		      size_t len);
void larder_iter_narrow(struct iov_iter *iter, size_t offset, size_t len);
size_t larder_iter_count(const struct iov_iter *iter);
size_t larder_iter_read(struct iov_iter *iter, void *out, size_t len);
size_t larder_iter_visit(struct iov_iter *iter, void *context,
			 size_t (*step)(void *, size_t, size_t, void *, void *));
void larder_iter_mark_uptodate(const struct iov_iter *iter);

/* Inodes */
umode_t larder_inode_mode(const struct inode *inode);
bool larder_inode_is_roots(const struct inode *inode);
bool larder_inode_is_callers(const struct inode *inode);
int larder_inode_path_hash(struct inode *inode, u64 *hash);
size_t larder_inode_only_path(struct inode *inode, char *buffer, size_t size);
bool larder_inode_directory_ctime(struct inode *inode, struct timespec64 *ctime);
loff_t larder_inode_size(const struct inode *inode);
u64 larder_file_allocated(struct file *file);
bool larder_inode_has_writer(const struct inode *inode);
bool larder_inode_is_mapped(const struct inode *inode);
bool larder_inode_is_encrypted(const struct inode *inode);
bool larder_inode_is_unclean(struct inode *inode);

/* fscache and netfs */
struct fscache_cookie *larder_inode_cookie(struct inode *inode);
u8 larder_volume_coherency(const struct fscache_volume *volume, u8 *out);
const void *larder_cookie_key(struct fscache_cookie *cookie);
u32 larder_cookie_aux(struct fscache_cookie *cookie, u8 *aux, size_t len);
bool larder_has_readahead_mark(const struct netfs_io_request *rreq, u64 offset);
u64 larder_readahead_limit(const struct netfs_io_request *rreq);
bool larder_has_large_folios(const struct netfs_io_request *rreq);
u64 larder_zero_point(const struct netfs_io_request *rreq);
void larder_assign_bit(unsigned int bit, unsigned long *flags, bool value);
bool larder_test_bit(unsigned int bit, const unsigned long *flags);
void larder_publish(void **place, void *value);
void *larder_published(void *const *place);
void larder_pin_volume(struct fscache_volume *volume);
bool larder_try_get_volume(struct fscache_volume *volume);
void larder_put_volume(struct fscache_volume *volume);
void larder_get_cookie(struct fscache_cookie *cookie);
void larder_put_cookie(struct fscache_cookie *cookie);
void larder_end_cookie_access(struct fscache_cookie *cookie);
bool larder_cache_is_shadowed(struct fscache_cache *cache);
void larder_count_object(struct fscache_cache *cache);
void larder_uncount_object(struct fscache_cache *cache);
void larder_wait_for_objects(struct fscache_cache *cache);
void larder_count_read(void);
void larder_count_write(void);
void larder_count_no_write_space(void);
void larder_count_no_create_space(void);
void larder_count_culled(void);

/* netfs/shims.c */
struct larder_attributes {
	struct timespec64 mtime;
	struct timespec64 ctime;
	loff_t size;
	u64 change;
	u64 blocks;
	unsigned int links;
	bool in_doubt;
	bool uncacheable;
};

/* A walk over the folios of a read. The offset is into the queue's folio in that slot. */
struct larder_steps {
	struct address_space *mapping;
	u64 position;
	u64 end;
	const struct folio_queue *queue;
	unsigned int slot;
	size_t offset;
};

bool larder_offers_every_miss(void);
struct larder_steps larder_first_step(const struct netfs_io_subrequest *subreq);
size_t larder_next_step(struct larder_steps *steps);
bool larder_read_uses_copy(const struct netfs_io_request *rreq,
			   const struct netfs_cache_resources *cres);
bool larder_request_uses_cache(const struct netfs_io_request *rreq);
void larder_store_retry(struct netfs_io_subrequest *subreq, u64 start, u64 end);
void larder_inode_attributes(struct inode *inode, struct larder_attributes *out);
void larder_keep_copy_out_of_reclaim(struct netfs_io_request *rreq);

/* netfile.c */
struct inode *larder_file_real_inode(const struct file *file);
bool larder_file_is_readable(const struct file *file);
bool larder_file_mode_permits_reading(const struct file *file);
int larder_finish_fills(struct address_space *mapping, loff_t first, loff_t last);

/* opens.c */
struct larder_listener;
/* @path is NULL if it could not be made. */
typedef void (*larder_open_fn)(void *context, u8 kind, u32 tag, struct inode *inode,
			       const char *path);

struct larder_listener *larder_listener_new(larder_open_fn note, void *context);
int larder_listener_add(struct larder_listener *listener, int fd, u32 tag);
void larder_listener_free(struct larder_listener *listener);

/* netfs/compare.c */
enum larder_purpose {
	LARDER_FOR_PAGE_CACHE,
	LARDER_FOR_SERVER_SIDE,
	LARDER_FOR_CACHE_SIDE,
};

struct larder_run {
	u64 start;
	u64 len;
};

enum larder_purpose larder_request_purpose(const struct netfs_io_request *rreq);
bool larder_request_is_sample(const struct netfs_io_request *rreq);
void larder_note_hit(const struct netfs_io_subrequest *subreq);
void larder_wait_for_abandoned(void);
int larder_compare(struct file *file, const struct larder_run *runs, size_t count);
int larder_fetch_aside(struct file *file, const struct larder_run *run);
bool larder_has_unclean_aside(const struct inode *inode);
int larder_compare_beside(const struct netfs_io_request *rreq, const struct larder_run *runs,
			  size_t count);

/* clients/ */
/* A read that is about to go to the server, and of which the cache is not told. */
struct larder_bypass {
	/* The mount's, which may belong to another cache. */
	struct fscache_volume *volume;
	struct inode *inode;
	/* NULL if the read does not go through netfs. */
	struct netfs_io_request *request;
	u64 start;
	u64 end;
	bool is_direct;
	bool is_unbuffered;
	/* The cookie has been disabled for a writer. */
	bool is_disabled;
};

struct larder_watch {
	/* Reports a write to a file, and does not sleep. See writes.rs. */
	void (*written)(void *context, bool is_smb, u64 origin, const u8 *key, size_t len);
	void *context;
	/* Reports that a part of a read has ended, and does not sleep. See downloads.rs. */
	void (*read_ended)(struct netfs_io_subrequest *subreq);
	/* Is called by the task that reads, and does not sleep. See bypass.rs. */
	void (*bypassed)(void *cache, const struct larder_bypass *read);
	void *cache;
};

enum larder_probe_list {
	LARDER_NETFS_PROBES,
	LARDER_NFS_PROBES,
	LARDER_NFS4_PROBES,
	LARDER_SMB_PROBES,
	LARDER_9P_PROBES,
};

const char *larder_missing_probe(enum larder_probe_list list, bool is_needed);
int larder_watch_clients(struct larder_watch *watch);
void larder_unwatch_clients(void);
bool larder_cookie_take_flag(struct fscache_cookie *cookie, unsigned int flag);
void larder_retire_data(struct fscache_cookie *cookie);
bool larder_nfs_has_filled(const struct netfs_io_subrequest *subreq);
void larder_nfs_count_all(struct netfs_io_subrequest *subreq);
bool larder_would_drop(struct inode *inode);
u64 larder_9p_opened_path(const struct netfs_io_request *rreq);
u32 larder_smb_connects(void);
bool larder_smb_was_purged(struct inode *inode);
bool larder_smb_keeps_zero_point(struct inode *inode);
bool larder_smb_has_read_lease(struct inode *inode);
bool larder_smb_has_one_name(struct inode *inode);
int larder_smb_revalidate(struct netfs_io_request *rreq, bool forced);

/*
 * Under CFI, a Rust function cannot be the target of a pointer whose type names
 * a C enum. The thunks take those three places and call the members below.
 */
struct larder_cache_ops {
	struct fscache_cache_ops fscache;
	bool (*begin_operation)(struct netfs_cache_resources *cres);
};

struct larder_io_ops {
	struct netfs_cache_ops netfs;
	bool (*prepare_read)(struct netfs_io_subrequest *subreq);
	void (*read)(struct netfs_cache_resources *cres, loff_t start, struct iov_iter *iter,
		     netfs_io_terminated_t done, void *done_data);
};

bool larder_begin_operation_thunk(struct netfs_cache_resources *cres, enum fscache_want_state want);
enum netfs_io_source larder_prepare_read_thunk(struct netfs_io_subrequest *subreq,
					       unsigned long long i_size);
int larder_read_thunk(struct netfs_cache_resources *cres, loff_t start, struct iov_iter *iter,
		      enum netfs_read_from_hole hole, netfs_io_terminated_t done, void *done_data);

/* Superblocks */
struct larder_superblock {
	u32 dev;
	u32 accepted_files;
	u32 refused_files;
	u8 key_len;
	u8 key[U8_MAX];
	u8 coherency_len;
	u8 coherency[U8_MAX];
	/* The kernel option without which its client has no cache, if that is off. */
	char missing_option[24];
};

ssize_t larder_list_superblocks(struct larder_superblock *found, size_t capacity);
struct super_block *larder_choose_superblock(bool (*is_wanted)(struct super_block *, void *),
					     void *context);
int larder_resume_open_files(u32 dev);

/* removals.c */
struct larder_removals;
typedef void (*larder_removal_callback)(void *context, struct fscache_cookie *cookie);
typedef void (*larder_name_callback)(void *context, const u8 *name, size_t len);

struct larder_removals *larder_watch_removals(larder_removal_callback callback, void *context);
void larder_expect_superblock(struct larder_removals *removals);
struct larder_removals *larder_watch_directory(struct inode *dir, larder_name_callback callback,
					       void *context);
void larder_unwatch_removals(struct larder_removals *removals);

/* Parameters */
void larder_params_lock(void);
void larder_params_unlock(void);

#endif /* LARDER_SHIMS_H */
