# SPDX-License-Identifier: GPL-2.0
"""Ordinary events cost no cached data, and a real change in the same situation is still seen."""

import fcntl
import mmap
import os
from contextlib import contextmanager
from pathlib import Path

from harness import PROTOCOLS, assert_same, drop_caches, test, wait_for
from tests import edits
from tests.access import forget_pages, opened
from tests.control import configure
from tests.larderctl import ctl, mount_status, report

SIZE = 300_000
LEASES = Path("/proc/sys/fs/leases-enable")
NFS = ["nfs3", "nfs4.2"]


@contextmanager
def no_delegations():
    LEASES.write_text("0")
    try:
        yield
    finally:
        LEASES.write_text("1")


def cached_file(g, share):
    contents = share.put("file", SIZE)
    assert g.fill(share, "file") == SIZE
    return contents


def read_cold(share, fd, expected):
    """Returns the bytes that the server sent."""
    forget_pages(fd)
    with share.traffic() as traffic:
        assert_same(os.pread(fd, 2 * SIZE, 0), expected)
    share.hand_over_fills()
    return traffic.bytes


def verify_cold(share):
    with opened(share.path / "file") as fd:
        forget_pages(fd)
    return share.verify("file")


@test(each=PROTOCOLS, debug=["nfs3"])
def locks_cost_nothing(g, protocol):
    g.cache.load()
    with no_delegations():
        # Only the lock makes NFS look at the attributes again.
        options = "actimeo=3600" if protocol in NFS else edits.options_to_notice(protocol)
        share = g.share(protocol, options)
        contents = cached_file(g, share)
        for lock in (fcntl.flock, fcntl.lockf):
            with opened(share.path / "file") as fd:
                for _ in range(2):
                    lock(fd, fcntl.LOCK_SH)
                    assert read_cold(share, fd, contents) == 0
                    lock(fd, fcntl.LOCK_UN)
                # The others keep their attributes under a lock.
                if protocol in NFS:
                    contents = edits.patch(share.server.dir / "file", contents, lock.__name__)
                    lock(fd, fcntl.LOCK_SH)
                    assert read_cold(share, fd, contents) == SIZE
                    assert read_cold(share, fd, contents) == 0


@test(each=NFS)
def a_mapping_sees_a_change_under_a_lock(g, protocol):
    g.cache.load()
    with no_delegations():
        share = g.share(protocol, "actimeo=3600")
        contents = cached_file(g, share)
        with opened(share.path / "file") as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            for sent in (0, SIZE):
                with share.traffic() as traffic:
                    fcntl.flock(fd, fcntl.LOCK_SH)
                    assert_same(mapping[:], contents)
                    fcntl.flock(fd, fcntl.LOCK_UN)
                assert traffic.bytes == sent
                contents = edits.patch(share.server.dir / "file", contents, sent)


def check_idle_writer(g, share):
    contents, file = cached_file(g, share), share.path / "file"
    for _ in range(2):
        with opened(file, os.O_RDWR) as writer:
            assert read_cold(share, writer, contents) == SIZE
        assert verify_cold(share) == 0
    share.remount()
    assert share.verify("file") == 0

    for edit in (edits.patch, edits.write_direct, edits.write_mapped, edits.rewrite_keeping_mtime):
        contents = edit(file, contents, edit.__name__)
        # Nothing here asks for the file's attributes.
        with opened(file) as fd:
            assert read_cold(share, fd, contents) > 0
        g.fill(share, "file")
        g.fill(share, "file")
        assert share.verify("file") == 0


@test(each=PROTOCOLS)
def an_open_for_writing_costs_nothing(g, protocol):
    g.cache.load()
    check_idle_writer(g, g.share(protocol, "nocto,actimeo=3600" if protocol in NFS else ""))


@test()
def an_open_for_writing_costs_nothing_without_delegations(g):
    g.cache.load()
    with no_delegations():
        check_idle_writer(g, g.share("nfs4.2"))


@test(each=[*NFS, "smb"])
def auxiliary_data_that_catches_up_is_no_new_version(g, protocol):
    g.cache.load()
    share = g.share(protocol, edits.options_to_notice(protocol))
    share.put("file", SIZE)
    file = share.path / "file"
    file.stat()
    # The inode gets a new change time, and the cookie does not until the next close.
    (share.server.dir / "file" if protocol == "smb" else file).chmod(0o444)
    (share.server.dir / "file" if protocol == "smb" else file).chmod(0o644)
    file.stat()
    assert share.verify("file") == SIZE
    share.hand_over_fills()
    assert verify_cold(share) == 0
    share.remount()
    assert share.verify("file") == 0


@test(each=NFS)
def other_mount_options_find_the_same_data(g, protocol):
    g.cache.load()
    share = g.share(protocol)
    contents = cached_file(g, share)
    for share.options in (
        *("rsize=32768", "wsize=32768", "actimeo=7", "soft", "ro"),
        *("nocto", "lookupcache=none", "nordirplus"),
    ):
        share.remount()
        assert share.verify("file") == 0, share.options
    assert len(report("status")["volumes"]) == 1

    edits.patch(share.server.dir / "file", contents, "changed")
    share.options = "rsize=65536"
    share.remount()
    assert share.verify("file") == SIZE


@test()
def other_servers_versions_flavours_and_names_stay_apart(g):
    g.cache.load()
    share = g.share("nfs3")
    cached_file(g, share)
    for share.server.address, share.protocol, share.options in (
        ("127.0.0.2", "nfs3", ""),
        ("127.0.0.1", "nfs4.1", ""),
        ("127.0.0.1", "nfs4.2", ""),
        ("127.0.0.1", "nfs4.2", "sec=none"),
        ("127.0.0.1", "nfs3", "fsc=mine"),
        ("127.0.0.2", "nfs3", "fsc=mine"),
    ):
        share.remount()
        assert share.verify("file") == SIZE, (share.protocol, share.options)


@test(each=NFS)
def a_named_volume_follows_its_server_to_another_address(g, protocol):
    g.cache.load()
    share = g.share(protocol, "fsc=volume:farm")
    contents = cached_file(g, share)
    for share.server.address in ("127.0.0.2", "[::1]"):
        share.remount()
        assert share.verify("file") == 0

    edits.patch(share.server.dir / "file", contents, "changed")
    share.server.address = "127.0.0.3"
    share.remount()
    assert share.verify("file") == SIZE
    share.options = "fsc=volume:other"
    share.remount()
    assert share.verify("file") == SIZE


@test(each=NFS, debug=["nfs4.2"])
def two_mounts_share_data_and_keep_their_own_counters(g, protocol):
    g.cache.load()
    one, other = (g.share(protocol, f"rsize={size}") for size in (65536, 32768))
    contents = one.put("file", SIZE)
    assert one.verify("file") == SIZE
    wait_for(lambda: g.cache.stats()["stored_bytes"] == SIZE, "the fill")
    assert other.verify("file") == 0
    counted = [mount_status(share) for share in (one, other)]
    assert [(mount["miss_bytes"], mount["hit_bytes"]) for mount in counted] == [
        (SIZE, 0),
        (0, SIZE),
    ]
    (volume,) = report("status")["volumes"]
    assert volume["cached_bytes"] == volume["hit_bytes"] == volume["miss_bytes"] == SIZE

    # The first mount goes on believing in the old version, and stores the new bytes as that.
    with opened(one.path / "file") as stale:
        for seed in range(2):
            contents = edits.patch(other.path / "file", contents, seed)
            assert verify_cold(other) == SIZE
            forget_pages(stale)
            os.pread(stale, SIZE, 0)
            verify_cold(other)
    verify_cold(one)
    # Returning a delegation can move the file's times once more.
    other.unmount()
    one.remount()
    g.fill(one, "file")
    assert one.verify("file") == 0


def touch_metadata(share, seed):
    file = share.server.dir / "file"
    file.chmod(0o644 - 4 * (seed % 2))
    os.link(file, file.with_name(f"link{seed}"))
    # QEMU may not be running as root.
    if share.protocol != "9p":
        os.chown(file, seed, seed)
    drop_caches()


@test(each=PROTOCOLS)
def trust_in_mtime_outlasts_changes_of_metadata(g, protocol):
    g.cache.load()
    share = g.share(protocol, edits.options_to_notice(protocol))
    contents, file = cached_file(g, share), share.server.dir / "file"
    touch_metadata(share, 1)
    assert g.fill(share, "file") == SIZE

    ctl("volume", "set", share.path, "--trust", "mtime")
    with opened(share.path / "file"):
        assert share.verify("file") == 0
        touch_metadata(share, 2)
        assert verify_cold(share) == 0
    share.unmount()
    g.cache.reload()
    touch_metadata(share, 3)
    share.mount()
    assert share.verify("file") == 0

    for edit in (edits.patch, edits.append):
        before = file.stat()
        contents = edit(file, contents, "changed")
        if edit is edits.append:
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        share.remount()
        assert g.fill(share, "file") == len(contents)

    ctl("volume", "set", share.path, "--trust", "all")
    assert share.verify("file") == 0
    edits.rewrite_keeping_mtime(file, contents, "changed again")
    share.remount()
    assert share.verify("file") == len(contents)


@test(each=PROTOCOLS, debug=["nfs3"])
def an_open_file_is_cached_again_after_a_restart(g, protocol):
    g.cache.load()
    # In its strict mode, SMB gives up caching an open file after a write.
    share = g.share(protocol, {"smb": "cache=loose", "9p": ""}.get(protocol, "actimeo=0"))
    contents, unread = cached_file(g, share), share.put("unread", SIZE)
    with opened(share.path / "file") as fd, opened(share.path / "unread") as other:
        assert read_cold(share, fd, contents) == 0
        g.cache.reload()
        assert read_cold(share, fd, contents) == 0
        assert [read_cold(share, other, unread) for _ in range(2)] == [SIZE, 0]

        configure(dir="")
        # Only NFS sees a change on the server in a file that stays open.
        directory = share.server.dir if protocol in NFS else share.path
        contents = edits.patch(directory / "file", contents, 1)
        configure(dir=g.cache.dir)
        assert read_cold(share, fd, contents) == SIZE
        wait_for(lambda: read_cold(share, fd, contents) == 0, "the new version to be cached")
