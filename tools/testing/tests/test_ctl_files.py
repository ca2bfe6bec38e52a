# SPDX-License-Identifier: GPL-2.0
"""larderctl warm, pin, unpin, evict and resident."""

import os
import time
from pathlib import Path

from harness import KiB, MiB, drop_caches, run, test
from tests.larderctl import (
    FAILED,
    NO_SYS_ADMIN,
    NOBODY,
    NOTHING_SKIPPED,
    ctl,
    mount_status,
    on_terminal,
    refusal,
    report,
    start,
)


def resident(*paths):
    return report("resident", *paths, user=NOBODY)["total"]


@test(each=["nfs4.2", "smb", "9p"])
def warm_pin_and_evict_a_tree(g, protocol):
    start(g)
    share = g.share(protocol)
    sizes = {"top/empty": 0, "top/tiny": 1, "top/sub/read": 70_001, "top/sub/large": 3 * MiB + 5}
    for name, size in sizes.items():
        share.put(name, size)
    total, top = sum(sizes.values()), share.path / "top"
    assert resident(top) == {"files": 4, "pinned_files": 0, "size": total, "resident": 0}

    # This one is in the page cache only, so no plain read would store it.
    share.verify("top/sub/read")
    g.cache.settle()
    ctl("evict", top / "sub/read")
    assert resident(top)["resident"] == 0
    with share.traffic() as traffic:
        warmed = report("warm", top)
    assert warmed.pop("skipped") == NOTHING_SKIPPED
    assert warmed == {"files": 4, "bytes": total, "fetched_bytes": total, "errors": []}
    assert total - sizes["top/sub/read"] <= traffic.bytes <= total
    assert g.cache.stats()["pending_bytes"] == 0

    with share.traffic() as traffic:
        assert report("pin", top / "sub")["files"] == 2
    assert traffic.bytes == 0
    ctl("stop")
    start(g)
    share.remount()
    assert resident(top) == {"files": 4, "pinned_files": 2, "size": total, "resident": total}
    assert share.verify(*sizes) == 0

    assert report("evict", top / "sub")["bytes"] == total - 1
    share.remount()
    # Listing comes before reading, as ksmbd identifies a file differently when opened by name.
    assert resident(top) == {"files": 4, "pinned_files": 0, "size": total, "resident": 1}
    assert share.verify(*sizes) == total - 1


@test(vm=f"--disk-bps {16 * MiB}")
def warm_is_paced_and_survives_a_power_cut(g):
    g.disk.use_mapper()
    start(g, "--memory", "16M")
    share = g.share()
    share.put("file", 40 * MiB)
    with share.traffic() as traffic:
        screen = on_terminal(f"larderctl warm {share.path}")
    g.disk.drop_writes()
    assert "Warming" in screen and "/40.00 MiB" in screen
    assert traffic.bytes == 40 * MiB
    assert g.cache.stats()["dropped_bytes"] == 0

    ctl("stop")
    g.disk.unmount()
    g.disk.heal()
    start(g)
    share.remount()
    assert share.verify("file") == 0


@test()
def pins_outlast_a_full_cache_and_must_fit(g):
    start(g, "--size", "64M")
    share = g.share()
    for name, size in {"pinned": 8, "a": 30, "b": 30}.items():
        share.put(name, size * MiB)
    ctl("pin", share.path / "pinned")

    with share.traffic() as traffic:
        assert "does not fit" in refusal("pin", share.path)
        assert "nothing was fetched" in refusal("warm", share.path)
    assert traffic.bytes == 0
    assert resident(share.path)["pinned_files"] == 1

    ctl("warm", share.path / "a")
    ctl("warm", share.path / "b")
    assert resident(share.path / "a")["resident"] < 30 * MiB
    share.remount()
    assert share.verify("pinned", "b") == 0

    assert report("unpin", share.path)["files"] == 1
    assert g.cache.stats()["pinned_bytes"] == 0
    assert resident(share.path / "pinned")["resident"] == 8 * MiB


@test()
def odd_names_work_and_bad_paths_fail_alone(g):
    start(g)
    share = g.share()
    names = ["-n", "a b", "new\nline", "\x1b[2J", "größe", os.fsdecode(b"\xff")]
    for name in names:
        share.put(name, 10 * KiB)
    os.link(share.server.dir / "-n", share.server.dir / "hard")
    os.symlink(".", share.server.dir / "loop")
    os.symlink("a b", share.server.dir / "link")
    os.mkfifo(share.server.dir / "fifo")

    bad = [share.path / "absent", share.path / "fifo", "/etc/passwd"]
    warmed = report("warm", *bad, share.path, share.path / "link", status=FAILED)
    assert (warmed["files"], warmed["bytes"]) == (len(names), 60 * KiB)
    assert [error["path"] for error in warmed["errors"]] == list(map(str, bad))
    assert "not on a network filesystem" in warmed["errors"][2]["message"]
    share.remount()
    assert share.verify(*names) == 0

    listing = ctl("resident", share.path, user=NOBODY).stdout
    # The two links and the total have a line each, as have the heading and what was skipped.
    assert listing.count("100.0%") == len(names) + 3 == listing.count("\n") - 2
    assert all(name in listing for name in (r"new\nline", r"\x1b[2J", "größe", r"\xff"))
    (line,) = report("resident", "--summary", share.path / "link")["paths"]
    assert line["resident"] == 10 * KiB


@test()
def partly_cached_changed_and_written_files(g):
    start(g)
    share = g.share()
    share.put("file", 8 * MiB)
    path = share.path / "file"
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        os.pread(file.fileno(), MiB, 2 * MiB)
    share.remount()
    assert resident(path)["resident"] == MiB
    with share.traffic() as traffic:
        assert report("warm", path)["fetched_bytes"] == 7 * MiB
    assert traffic.bytes == 7 * MiB

    share.put("file", MiB, seed=1)
    share.remount()
    assert resident(path)["resident"] == 0
    with path.open("ab"):
        assert "open for writing" in refusal("warm", path)
    ctl("warm", path)
    share.remount()
    assert share.verify("file") == 0


@test()
def changes_need_cap_sys_admin(g):
    start(g)
    share = g.share()
    share.put("cached", MiB)
    share.put("cold", MiB)
    ctl("pin", share.path / "cached")
    for command in (["warm"], ["pin"], ["unpin"], ["evict"], ["evict", "--volume"]):
        for user in (NOBODY, NO_SYS_ADMIN):
            assert refusal(*command, share.path, user=user).count("CAP_SYS_ADMIN") == 1
    assert resident(share.path) == {"files": 2, "pinned_files": 1, "size": 2 * MiB, "resident": MiB}
    run("chmod", "600", share.path / "cached")
    assert "Permission denied" in refusal("resident", share.path / "cached", user=NOBODY)


@test()
def volumes_are_evicted_by_mount_or_id(g):
    start(g)
    by_mount, by_id, kept = (g.share("nfs3", f"nosharecache,fsc={name}") for name in "abc")
    kept.put("file", MiB)
    for share in (by_mount, by_id, kept):
        assert g.fill(share, "file") == MiB
    volume = mount_status(by_id)["volume"]
    by_id.unmount()

    assert "not the id or key of a volume" in refusal("evict", "--volume", kept.path, "absent")
    assert "not on a network mount" in refusal("evict", "--volume", "/etc")
    evicted = report("evict", "--volume", by_mount.path, volume)
    assert (evicted["files"], evicted["bytes"]) == (2, 2 * MiB)
    by_id.mount()
    drop_caches()
    assert [share.verify("file") for share in (by_mount, by_id, kept)] == [MiB, MiB, 0]


@test()
def lists_dry_runs_rates_and_requirements(g):
    start(g)
    share = g.share()
    for name in ("a b", "sub/c", "new\nline", "unlisted"):
        share.put(name, MiB)
    listing, top = Path("/tmp/list"), share.path
    listing.write_bytes(f'\ufeff{top}/a b\r\n\r\n{top}/sub\r\n"{top}/new\\nline"\r\n'.encode())

    with share.traffic() as traffic:
        plan = report("warm", "--dry-run", "--files-from", listing, user=NOBODY)
        assert "3.00 MiB to fetch" in ctl("warm", "-n", "--files-from", listing).stdout
        bad = run("larderctl", "warm", "--files-from", "-", stdin=f"{top}\nb\0c\0", check=False)
    assert (plan["files"], plan["fetched_bytes"], plan["dry_run"]) == (3, 3 * MiB, True)
    assert bad.returncode == FAILED and "line 2" in bad.stderr and "add -0" in bad.stderr
    assert traffic.bytes == 0

    # A limit on speed gives a least time, however slow the machine is.
    started = time.monotonic()
    with share.traffic() as traffic:
        assert report("warm", "--rate", "1M", "--files-from", listing)["files"] == 3
    assert time.monotonic() - started >= 3 and traffic.bytes == 3 * MiB

    assert report("resident", "--require", "75%", top, user=NOBODY)["requirement_met"]
    assert "75.0% is cached, and 95% is required" in refusal("resident", "--require", "95%", top)
    run(f"find {top} -type f -print0 | larderctl warm --files-from - -0")
    ctl("resident", "--require", "100%", top)
    share.remount()
    assert share.verify("a b", "sub/c", "new\nline", "unlisted") == 0
    share.unmount()
    assert "no files were found" in refusal("resident", "--require", "95%", top)
