/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/* Requests on /dev/larder, described in Documentation/interfaces.rst. */
#ifndef _UAPI_LINUX_LARDER_H
#define _UAPI_LINUX_LARDER_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define LARDER_FILE_PINNED 1
/* The file changed too recently to be stored; see the settle parameter. */
#define LARDER_FILE_RECENT 2

/**
 * struct larder_file_request - a request about one file of a network filesystem
 * @fd: the file, open for reading only
 * @flags: zero on entry; LARDER_FILE_* on return
 * @offset: start of the range that RESIDENT and WARM act on
 * @length: length of that range, which may reach beyond the end of the file
 * @size: on return, the size of the file
 * @resident: on return, how many bytes of the range are cached
 */
struct larder_file_request {
	__s32 fd;
	__u32 flags;
	__u64 offset;
	__u64 length;
	__u64 size;
	__u64 resident;
};

#define LARDER_IOC_MAGIC 0xDA

#define LARDER_IOC_RESIDENT	_IOWR(LARDER_IOC_MAGIC, 1, struct larder_file_request)
#define LARDER_IOC_WARM		_IOWR(LARDER_IOC_MAGIC, 2, struct larder_file_request)
#define LARDER_IOC_PIN		_IOWR(LARDER_IOC_MAGIC, 3, struct larder_file_request)
#define LARDER_IOC_UNPIN	_IOWR(LARDER_IOC_MAGIC, 4, struct larder_file_request)
#define LARDER_IOC_EVICT	_IOWR(LARDER_IOC_MAGIC, 5, struct larder_file_request)
#define LARDER_IOC_EVICT_VOLUME	_IOW(LARDER_IOC_MAGIC, 6, __u64)
#define LARDER_IOC_SYNC		_IO(LARDER_IOC_MAGIC, 7)

#endif /* _UAPI_LINUX_LARDER_H */
