// SPDX-License-Identifier: GPL-2.0
/* What Rust cannot do by itself with a file that user space has named. */

#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/mount.h>
#include <linux/pagemap.h>

#include "shims.h"

/*
 * The file's inode, or for an overlay that of its layer, which the file's dentry holds. Only an open
 * has looked up the layer with the data, and overlayfs warns if that fails here.
 */
struct inode *larder_file_real_inode(const struct file *file)
{
	enum d_real_type type = file->f_mode & FMODE_PATH ? D_REAL_METADATA : D_REAL_DATA;

	return d_inode(d_real(file->f_path.dentry, type));
}

bool larder_file_is_readable(const struct file *file)
{
	return file->f_mode & FMODE_READ;
}

/* Goes by the mode alone, as even generic_permission() asks an NFS server for each file's ACL. */
bool larder_file_mode_permits_reading(const struct file *file)
{
	struct mnt_idmap *idmap = file_mnt_idmap(file);
	const struct inode *inode = file_inode(file);
	umode_t mode = READ_ONCE(inode->i_mode);

	if (vfsuid_eq_kuid(i_uid_into_vfsuid(idmap, inode), current_fsuid()))
		return mode & S_IRUSR;
	return mode & (vfsgid_in_group_p(i_gid_into_vfsgid(idmap, inode)) ? S_IRGRP : S_IROTH);
}

/* Hands the fills of a range of folios to the cache, and waits for them. */
int larder_finish_fills(struct address_space *mapping, loff_t first, loff_t last)
{
	int error = filemap_write_and_wait_range(mapping, first, last);
	pgoff_t index = first >> PAGE_SHIFT;

	while (!error && index <= last >> PAGE_SHIFT) {
		struct folio *folio = filemap_get_folio(mapping, index);

		index++;
		if (!IS_ERR(folio)) {
			/* The mark of a copy that NFS, Ceph or AFS has begun. */
			error = folio_wait_private_2_killable(folio);
			index = folio_next_index(folio);
			folio_put(folio);
		}
		cond_resched();
	}
	return error;
}
