# SPDX-License-Identifier: GPL-2.0
"""The cache works with the servers that people run, and with mounts that autofs makes."""

import mmap
import os
import subprocess
from pathlib import Path

from harness import MiB, assert_same, commit, drop_caches, pattern, run, test, wait_for
from harness.peers import Automounted, Ceph, Ganesha, OpenAfs, Samba, SambaReferral, network_bytes
from harness.system import mounts, unmount
from tests.access import forget_pages, opened
from tests.larderctl import refusal, report

PEERS = {"samba": Samba, "ganesha": Ganesha, "autofs": Automounted, "ceph": Ceph, "afs": OpenAfs}
SIZE = 4 * MiB + 777
PATH = Path("/mnt/client")
FILE = PATH / "file"


def is_local(g, expected, flags=os.O_RDONLY, file=FILE):
    """Read the file, and tell whether it came from the cache. Anything in between fails."""
    with opened(file, flags) as fd:
        forget_pages(fd)
        before, sent = g.cache.stats(), network_bytes()
        assert_same(os.pread(fd, 2 * SIZE, 0), expected)
        hit, sent = g.cache.since(before)["hit_bytes"], network_bytes() - sent
    run("sync", "--file-system", file)
    if hit:
        assert hit == len(expected) and sent < hit / 20
    else:
        assert sent >= len(expected)
    return hit > 0


def check_fetched_once(g, peer, contents):
    assert not is_local(g, contents)
    remount(peer)
    assert is_local(g, contents)


def remount(peer):
    unmount(PATH)
    commit()
    drop_caches()
    peer.mount(PATH)


def status_of(path):
    return [mount for mount in report("status")["mounts"] if mount["mountpoint"] == str(path)][-1]


def check_change_under_a_reader(peer, old, new):
    with opened(FILE) as fd:
        assert_same(os.pread(fd, SIZE, 0), old)
        peer.put("file", new)
        # NFS and SMB may trust a file's attributes for a moment.
        run("stat", "--cached=never", FILE)
        forget_pages(fd)
        assert_same(os.pread(fd, SIZE, 0), new)


def check_local_edits(g, peer):
    """A hole, a cut and a store through a mapping whose descriptor is closed."""
    contents = bytearray(pattern(5000) + bytes(SIZE) + b"end")
    with opened(FILE, os.O_WRONLY | os.O_TRUNC) as fd:
        os.pwrite(fd, contents[:5000], 0)
        os.pwrite(fd, b"end", 5000 + SIZE)
    remount(peer)
    assert_same(FILE.read_bytes(), contents)
    remount(peer)
    assert is_local(g, contents)

    del contents[SIZE // 2 :]
    os.truncate(FILE, len(contents))
    assert_same(FILE.read_bytes(), contents)
    with open(FILE, "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0, trackfd=False)
    with mapping:
        mapping[10:15] = contents[10:15] = b"store"
        mapping.flush()
    for _ in range(2):
        remount(peer)
        assert_same(FILE.read_bytes(), contents)
    assert is_local(g, contents)


def check_names(peer):
    """AFS passes its directories and links through the cache too."""
    (PATH / "directory").mkdir()
    for count in range(1, 3):
        (PATH / f"directory/link{count}").symlink_to("../file")
        remount(peer)
        links = list((PATH / "directory").iterdir())
        assert [link.resolve() for link in links] == [FILE] * count


@test(each=PEERS, wide=True, alone=True, timeout=900)
def caches_and_sees_changes(g, kind):
    g.cache.load()
    g.server_disk.ensure_mounted()
    peer = kind(g.server_disk.path / "peer")
    first, second, third = (pattern(SIZE, seed) for seed in range(3))
    if g.boot == 1:
        peer.put("file", first)
        peer.mount(PATH)
        check_fetched_once(g, peer, first)
        status = status_of(PATH)
        assert status["cached"] and status["cached_bytes"] == status["hit_bytes"] == SIZE

        check_change_under_a_reader(peer, first, third)
        peer.put("file", second)
        run("stat", "--cached=never", FILE)
        check_fetched_once(g, peer, second)

        assert not is_local(g, second, os.O_RDWR)
        # That open wrote nothing, so it must cost nothing.
        remount(peer)
        assert is_local(g, second)

        check_local_edits(g, peer)
        if kind is OpenAfs:
            check_names(peer)
        with opened(FILE, os.O_RDWR) as fd:
            assert os.pwrite(fd, third, 0) == SIZE
            os.fsync(fd)
        remount(peer)
        check_fetched_once(g, peer, third)
        report("pin", FILE)
        unmount(PATH)
        g.reboot()

    peer.mount(PATH)
    assert is_local(g, third)
    assert g.cache.stats()["pinned_bytes"] == SIZE
    unmount(PATH)
    peer.put("file", first)
    peer.mount(PATH)
    check_fetched_once(g, peer, first)
    g.cache.unload()
    unmount(PATH)


@test(wide=True, alone=True, timeout=600)
def behind_a_dfs_referral_data_lasts_as_long_as_its_inode(g):
    """The client makes up its own inode numbers there, and another mount reuses them."""
    g.cache.load()
    g.server_disk.ensure_mounted()
    peer = SambaReferral(g.server_disk.path / "peer")
    first, second = (pattern(SIZE, seed) for seed in range(2))
    if g.boot > 1:
        peer.mount(PATH)
        assert [is_local(g, second) for _ in range(2)] == [False, True]
        return
    peer.put("file", first)
    peer.mount(PATH)
    assert [is_local(g, first) for _ in range(2)] == [False, True]
    assert status_of(PATH)["cached"]
    assert "serverino" in refusal("pin", FILE)
    assert not is_local(g, first, os.O_RDWR)

    peer.put("file", second)
    run("stat", "--cached=never", FILE)
    assert [is_local(g, second) for _ in range(2)] == [False, True]
    remount(peer)
    assert not is_local(g, second)
    unmount(PATH)
    commit()
    g.reboot()


@test(wide=True, alone=True)
def status_does_not_make_autofs_mount(g):
    g.cache.load()
    contents, top = pattern(SIZE), Path("/mnt/auto")
    (g.nfs.dir / "file").write_bytes(contents)
    Path("/run/auto.map").write_text("data -fstype=nfs,vers=4.2,fsc 127.0.0.1:/\n")
    Path("/etc/auto.master").write_text(f"{top} /run/auto.map --timeout=3600 nobind\n")
    run("modprobe", "autofs4")
    daemon = subprocess.Popen(["automount", "--foreground"], start_new_session=True)
    wait_for(lambda: any(mount.fstype == "autofs" for mount in mounts()), "autofs to start")

    assert report("status")["mounts"] == []
    for is_warm in (False, True):
        assert is_local(g, contents, file=top / "data/file") == is_warm
        assert status_of(top / "data")["cached"]
        unmount(top / "data")
        # Looking must not mount it again.
        assert report("status")["mounts"] == []
    daemon.terminate()
    daemon.wait()
