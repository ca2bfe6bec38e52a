# SPDX-License-Identifier: GPL-2.0
"""Ways to change a file, on either side of the network.

An edit takes the path, the file's bytes and a seed, and returns what the file must now hold.
"""

import mmap
import os

from harness import pattern
from tests.access import PAGE, opened

# How the edits open a file that they only write to.
access = os.O_WRONLY


def options_to_notice(protocol):
    """Mount options with which every open sees the edits made on the server. 9p has none."""
    return {"smb": "actimeo=0,closetimeo=0", "9p": ""}.get(protocol, "lookupcache=none")


def overwrite(path, offset, data, flags=0):
    with opened(path, access | flags) as fd:
        assert os.pwrite(fd, data, offset) == len(data)


def spliced(old, offset, data):
    return old[:offset] + data + old[offset + len(data) :]


def rewrite(path, old, seed):
    new = pattern(len(old), seed)
    overwrite(path, 0, new)
    return new


def rewrite_longer(path, old, seed):
    new = pattern(len(old) + 70_001, seed)
    overwrite(path, 0, new)
    return new


def rewrite_shorter(path, old, seed):
    new = pattern(len(old) * 3 // 4, seed)
    overwrite(path, 0, new, os.O_TRUNC)
    return new


def patch(path, old, seed):
    offset, data = len(old) // 2, pattern(100, seed)
    overwrite(path, offset, data)
    return spliced(old, offset, data)


def append(path, old, seed):
    data = pattern(50_001, seed)
    with opened(path, access | os.O_APPEND) as fd:
        assert os.write(fd, data) == len(data)
    return old + data


def shrink(path, old, seed):
    size = len(old) * 7 // 8
    os.truncate(path, size)
    return old[:size]


def shrink_and_regrow(path, old, seed):
    """By path, so that the file is never open for writing."""
    size = len(old) * 3 // 4
    os.truncate(path, size)
    os.truncate(path, len(old))
    return old[:size].ljust(len(old), b"\0")


def replace(path, old, seed):
    new, temporary = pattern(len(old), seed), path.with_suffix(".new")
    temporary.write_bytes(new)
    temporary.rename(path)
    return new


def recreate(path, old, seed):
    """The server is likely to use the same inode number again."""
    new = pattern(len(old), seed)
    path.unlink()
    path.write_bytes(new)
    return new


def rewrite_keeping_mtime(path, old, seed):
    """As rsync --inplace --times does: only ctime tells."""
    before = path.stat()
    new = rewrite(path, old, seed)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return new


def write_direct(path, old, seed):
    data = pattern(4 * PAGE, seed)
    with mmap.mmap(-1, len(data)) as aligned:
        aligned.write(data)
        overwrite(path, PAGE, aligned, os.O_DIRECT)
    return spliced(old, PAGE, data)


def write_mapped(path, old, seed):
    offset, data = len(old) // 3, pattern(3 * PAGE, seed)
    with opened(path, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[offset : offset + len(data)] = data
        mapping.flush()
    return spliced(old, offset, data)


IN_PLACE = (rewrite, rewrite_longer, rewrite_shorter, patch, append, shrink, shrink_and_regrow)
ON_THE_SERVER = (*IN_PLACE, rewrite_keeping_mtime, replace, recreate)
ON_THE_CLIENT = (*ON_THE_SERVER, write_direct, write_mapped)
