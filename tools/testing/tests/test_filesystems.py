# SPDX-License-Identifier: GPL-2.0
"""The cache works on every kind of ext filesystem."""

from harness import MiB, run, test
from harness.system import mount

# The type, and the options of mke2fs and of mount.
FILESYSTEMS = {
    "ext4-1k-blocks": ("ext4", "-b 1024", ""),
    "ext4-bigalloc": ("ext4", "-O bigalloc -C 65536", ""),
    "ext4-no-journal": ("ext4", "-O ^has_journal", ""),
    "ext4-data-journal": ("ext4", "", "data=journal"),
    "ext4-inline-data": ("ext4", "-O inline_data", ""),
    "ext3": ("ext3", "", ""),
    "ext2": ("ext2", "", ""),
    "ext2-1k-blocks": ("ext2", "-b 1024", ""),
}
# More than one segment of the smallest cache, and tails that are packed together.
SIZES = {"large": 3 * MiB + 777, "byte": 1, "tail": 5000, "medium": 100_001}


def check_filesystem(g, sector, fstype, format_options, mount_options):
    # A small device is quick to format and to check.
    loop = ("losetup", "--find", "--show", "--direct-io=on", "--sizelimit", "200M")
    device = run(*loop, "--sector-size", sector, g.disk.device).stdout.strip()
    run("mke2fs", "-qF", "-t", fstype, "-T", "default", *format_options.split(), device)
    mount(fstype, device, g.disk.path, mount_options)
    g.cache.load(size="64M")
    share = g.share("nfs3")
    for name, size in SIZES.items():
        share.put(name, size)
    assert g.fill(share, *SIZES) == sum(SIZES.values())
    assert share.verify(*SIZES) == 0
    assert g.cache.stats()["io_errors"] == 0

    g.cache.unload()
    g.disk.unmount()
    run("e2fsck", "-fn", device)
    mount(fstype, device, g.disk.path, mount_options)
    g.cache.load(size="64M")
    share.remount()
    assert share.verify(*SIZES) == 0
    stats = g.cache.stats()
    assert stats["io_errors"] == stats["checksum_failures"] == 0


@test(each=FILESYSTEMS)
def caches_on(g, filesystem):
    check_filesystem(g, 512, *filesystem)


@test(each=["ext4", "ext2"])
def caches_on_4k_sectors(g, fstype):
    check_filesystem(g, 4096, fstype, "", "")
