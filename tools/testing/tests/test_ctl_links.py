# SPDX-License-Identifier: GPL-2.0
"""What larderctl's file commands follow and skip in a directory."""

import os
from pathlib import Path

from harness import KiB, run, test
from tests.larderctl import FAILED, NOTHING_SKIPPED, ctl, refusal, report, start

BLOBS = {"repo/blobs/a": 300 * KiB, "repo/blobs/b": 5}
TOTAL = sum(BLOBS.values())


def make_links(directory, **targets):
    directory.mkdir(parents=True, exist_ok=True)
    for name, target in targets.items():
        (directory / name).symlink_to(target)


@test(each=["nfs4.2", "9p"])
def all_five_commands_follow_links_to_files(g, protocol):
    start(g)
    share = g.share(protocol)
    for name, size in BLOBS.items():
        share.put(name, size)
    links = {"model": "../blobs/a", "again": "model", "config": "../blobs/b"}
    make_links(share.server.dir / "repo/snapshot", **links)
    snapshot = share.path / "repo/snapshot"

    with share.traffic() as traffic:
        warmed = report("warm", snapshot)
    assert (warmed["files"], warmed["bytes"], traffic.bytes) == (2, TOTAL, TOTAL)
    assert warmed["skipped"] == NOTHING_SKIPPED
    share.remount()
    assert share.verify(*BLOBS) == 0

    assert report("pin", snapshot)["files"] == 2
    whole = {"files": 2, "pinned_files": 2, "size": TOTAL, "resident": TOTAL}
    assert report("resident", snapshot)["total"] == whole
    repo = share.path / "repo"
    assert report("resident", "--summary", repo)["paths"] == [{"path": str(repo), **whole}]
    assert report("unpin", snapshot)["files"] == 2
    assert g.cache.stats()["pinned_bytes"] == 0
    assert report("evict", snapshot)["bytes"] == TOTAL
    share.remount()
    assert share.verify(*BLOBS) == TOTAL


@test()
def what_is_skipped_is_counted_and_shown(g):
    start(g)
    share, uncached = g.share("nfs4.2"), g.share("nfs3", cached=False)
    share.put("top/file", 10 * KiB)
    share.put("outside", 10 * KiB)
    top = share.path / "top"
    make_links(share.server.dir / "top", up="..", here=".", gone="absent", loop="loop")
    make_links(share.server.dir / "top", local="/etc/passwd", plain=uncached.path / "outside")
    make_links(share.server.dir / "top", device="/dev/zero")
    os.mkfifo(share.server.dir / "top/fifo")
    (share.server.dir / "top/other").mkdir()

    for command in ("warm", "pin", "resident", "unpin", "evict"):
        with share.traffic() as traffic:
            assert report(command, top, top)["skipped"] == {
                "links_to_directories": 2,
                "links_to_uncached": 2,
                "broken_links": 2,
                "special_files": 2,
            }
        assert traffic.bytes == (10 * KiB if command == "warm" else 0)
    for command in ("resident", "warm"):
        assert ctl(command, top).stdout.splitlines()[-1] == (
            "Skipped 2 links to directories; 2 links to uncached filesystems; 2 broken links; "
            "2 special files."
        )

    # Only links are let off: a file that is itself in the directory must be cached.
    run("mount", "-t", "tmpfs", "none", top / "other")
    (top / "other/file").write_text("local")
    assert "other/file: not on a network filesystem" in refusal("warm", top)
    run("umount", top / "other")


@test()
def local_links_work_unless_none_leads_to_a_cached_mount(g):
    start(g)
    share, uncached = g.share("nfs4.2"), g.share("nfs3", cached=False)
    share.put("file", 10 * KiB)
    good, bad = Path("/mnt/links/good"), Path("/mnt/links/bad")
    make_links(good, file=share.path / "file")
    make_links(bad, file=uncached.path / "file")

    warmed = report("warm", good, bad, status=FAILED)
    assert (warmed["files"], warmed["skipped"]) == (1, NOTHING_SKIPPED)
    (error,) = warmed["errors"]
    assert error["path"] == str(bad / "file") and "fsc" in error["message"]
    share.remount()
    assert share.verify("file") == 0
