// SPDX-License-Identifier: GPL-2.0
/*
 * Drops the data of an NFS file on which fallocate() is called. The client does
 * not tell the cache, and under a delegation of its times the file's attributes
 * stay as they were. Only two tracepoints show the call, and they are not exported.
 */

#include <linux/module.h>
#include <linux/nfs_fs.h>
#include <linux/tracepoint.h>

#include "shims.h"

struct nfs42_falloc_args;

static struct fscache_cache *watched_cache;
static int attach_error;

static void fallocate_probe(void *unused, const struct inode *inode,
			    const struct nfs42_falloc_args *args, int error)
{
#ifdef CONFIG_NFS_FSCACHE
	struct fscache_cookie *cookie = netfs_i_cookie(&NFS_I(inode)->netfs);

	if (cookie && cookie->volume->cache == watched_cache)
		larder_retire_data(cookie);
#endif
}

static struct {
	const char *name;
	bool is_attached;
} sources[] = { { "nfs4_fallocate" }, { "nfs4_deallocate" } };

static void attach(struct tracepoint *point, void *unused)
{
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		if (strcmp(point->name, sources[i].name))
			continue;
		sources[i].is_attached = !tracepoint_probe_register(point, fallocate_probe, NULL);
		if (!sources[i].is_attached) {
			pr_err("larder: no memory to watch fallocate() on NFS; restart the cache\n");
			WRITE_ONCE(attach_error, -ENOMEM);
		}
	}
}

static void detach(struct tracepoint *point, void *unused)
{
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		if (strcmp(point->name, sources[i].name) || !sources[i].is_attached)
			continue;
		tracepoint_probe_unregister(point, fallocate_probe, NULL);
		sources[i].is_attached = false;
	}
}

/* Also called for each module that is loaded when the notifier comes or goes. */
static int module_changed(struct notifier_block *block, unsigned long state, void *data)
{
	const struct module *module = ((struct tp_module *)data)->mod;

	for (unsigned int i = 0; i < module->num_tracepoints; i++) {
		struct tracepoint *point = tracepoint_ptr_deref(&module->tracepoints_ptrs[i]);

		if (state == MODULE_STATE_COMING)
			attach(point, NULL);
		else
			detach(point, NULL);
	}
	return NOTIFY_OK;
}

static struct notifier_block module_notifier = { .notifier_call = module_changed };

/* Only one cache can be watched at a time. */
int larder_watch_fallocate(struct fscache_cache *cache)
{
	int error;

	if (cmpxchg(&watched_cache, NULL, cache))
		return -EBUSY;
	attach_error = 0;
	error = register_tracepoint_module_notifier(&module_notifier);
	if (error) {
		WRITE_ONCE(watched_cache, NULL);
		return error;
	}
	for_each_kernel_tracepoint(attach, NULL);
	error = READ_ONCE(attach_error);
	if (error)
		larder_unwatch_fallocate();
	return error;
}

void larder_unwatch_fallocate(void)
{
	for_each_kernel_tracepoint(detach, NULL);
	unregister_tracepoint_module_notifier(&module_notifier);
	tracepoint_synchronize_unregister();
	WRITE_ONCE(watched_cache, NULL);
}
