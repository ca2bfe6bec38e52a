# SPDX-License-Identifier: GPL-2.0
"""larderctl start, stop, resize and check."""

from pathlib import Path

from harness import MiB, drop_caches, run, test
from tests.larderctl import (
    NOBODY,
    NOT_RUNNING,
    UNWELL,
    assert_caches,
    ctl,
    mount_status,
    refusal,
    report,
    start,
)


def parameters(*names):
    return [Path("/sys/module/larder/parameters", name).read_text().strip() for name in names]


def disk_use(directory):
    return int(run("du", "-sB1", directory).stdout.split()[0])


@test()
def start_prefers_options_then_larder_conf(g):
    g.disk.mount()
    # Later tests must find /etc as it was.
    run("mount -t tmpfs none /etc")
    old, new = Path("/etc/cachefilesd.conf"), Path("/etc/larder.conf")
    old.write_text(f"BCULL 20\r\ndir {g.cache.dir}\r\ntag old\r\nbrun 30%\r\nculltable 12\r\n")
    assert "line 5: culltable is ignored" in ctl("start").stderr
    assert parameters("dir", "tag", "brun", "bcull") == [str(g.cache.dir), "old", "30", "20"]
    assert report("stop")["was_running"]
    assert not report("stop")["was_running"]

    new.write_text(f"dir {g.cache.dir}\nsize 100M\nmemory 64M\nsettle 0\n")
    ctl("start", "--size", "200M")
    assert parameters("tag", "brun", "size") == ["CacheFiles", "7", str(200 * MiB)]
    assert g.cache.stats()["memory_limit"] == 64 * MiB

    old.unlink()
    new.unlink()
    assert "there is no /etc/larder.conf" in refusal("start")
    run("umount /etc")
    assert_caches(g, g.share())


@test()
def start_again_moves_the_limits_but_not_the_cache(g):
    start(g)
    for limits in (["60", "50", "40"], ["3", "2", "0"]):
        again = start(g, "--brun", limits[0], "--bcull", limits[1], "--bstop", limits[2])
        assert again["already_running"]
        assert parameters("brun", "bcull", "bstop") == limits
    assert f"already running in {g.cache.dir}" in refusal("start", "--dir", "/tmp")
    assert g.cache.state() == "running"


@test()
def start_sets_settle_or_restores_its_default(g):
    assert start(g, "--settle", "90s")["settings"]["settle"] == 90
    assert parameters("settle") == ["90"]
    ctl("start", "--dir", g.cache.dir)
    assert parameters("settle") == ["35"]


@test()
def start_sets_the_group_and_its_quota_or_removes_them(g):
    start(g, "--group", "nogroup", "--quota", "10M")
    assert parameters("group", "quota") == ["65534", str(10 * MiB)]
    for options, cause in [
        (["--group", "absent", "--quota", "1G"], "there is no group absent"),
        (["--group", "4321"], "group 4321 needs a quota"),
    ]:
        assert cause in refusal("start", "--dir", g.cache.dir, *options)
        assert parameters("group", "quota") == ["65534", str(10 * MiB)]
    start(g, "--group", "4321", "--quota", "1G")
    assert parameters("group") == ["4321"]
    start(g)
    assert parameters("group", "quota") == ["", "0"]


@test()
def refusals_name_their_cause(g):
    assert "/mnt/absent" in refusal("start", "--dir", "/mnt/absent")
    for command in (["resize", "1G"], ["warm", "/mnt"], ["evict", "--volume", "1"]):
        assert "not running" in ctl(*command, status=NOT_RUNNING).stderr

    run("mkdir /mnt/memory; mount -t tmpfs none /mnt/memory")
    message = refusal("start", "--dir", "/mnt/memory")
    assert g.log.lines("larder: ")[-1].partition("larder: ")[2] in message
    assert "ext4" in message
    assert g.cache.state() == "stopped"

    start(g)
    for command in (["stop"], ["resize", "1G"], ["start", "--dir", g.cache.dir]):
        assert "needs root" in refusal(*command, user=NOBODY)
    assert g.cache.state() == "running"


@test()
def start_takes_over_from_cachefilesd(g):
    def old_files():
        return run("find", g.cachefiles.dir / "cache", "-printf", "%p %s %b %C@\n").stdout

    g.cachefiles.start("tag farm")
    share = g.share("nfs3")
    share.put("file", 2 * MiB)
    share.verify("file")
    assert "systemctl stop cachefilesd" in refusal("start", "--dir", g.cachefiles.dir)
    assert mount_status(share, NOT_RUNNING)["reason"] == "other_backend"

    drop_caches()
    g.cachefiles.stop()
    before = old_files()
    started = ctl("start", "--dir", g.cachefiles.dir, "--settle", 0)
    assert "using the tag farm" in started.stderr
    left = float(started.stdout.partition("cachefiles left ")[2].partition(" MiB")[0]) * MiB
    used = disk_use(g.cachefiles.dir / "cache")
    assert used >= 2 * MiB and abs(left - used) < MiB / 50

    # The mount is the one that cachefiles served.
    drop_caches()
    assert share.verify("file") == 2 * MiB
    ctl("warm", share.path / "file")
    drop_caches()
    assert share.verify("file") == 0
    assert old_files() == before


@test()
def resize_returns_once_the_cache_has_shrunk(g):
    start(g, "--size", "128M")
    share = g.share()
    share.put("file", 72 * MiB)
    ctl("warm", share.path / "file")
    resized = report("resize", "64M", "--memory", "48M")
    assert resized["disk_bytes"] <= 64 * MiB
    assert resized["memory_limit"] == 48 * MiB
    assert disk_use(g.cache.dir / "larder") <= 64 * MiB
    assert "the least is 64M" in ctl("resize", "1M", status=2).stderr


@test()
def check_finds_what_the_module_then_refetches(g):
    start(g, "--size", "64M")
    share = g.share()
    files = {f"file{size}": share.put(f"file{size}", size) for size in (1, 5000, 3 * MiB + 7)}
    share.put("dropped", MiB)
    g.fill(share, *files, "dropped")
    ctl("evict", share.path / "dropped")
    ctl("pin", share.path / "file1")
    assert "the cache is running" in refusal("check", g.cache.dir)
    ctl("stop")
    found = report("check", g.cache.dir)
    assert (found["objects"], found["pinned_objects"], found["damage"]) == (3, 1, [])
    assert found["cached_bytes"] == sum(map(len, files.values()))

    needle = files["file5000"][:64]
    segments = (g.cache.dir / "larder").glob("segment-*")
    segment = next(segment for segment in segments if needle in segment.read_bytes())
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(needle))
        file.write(bytes([needle[0] ^ 1]))
    (damage,) = report("check", g.cache.dir, status=UNWELL)["damage"]
    assert damage["file"] == segment.name
    assert "1 damaged data block" in damage["problem"]

    start(g, "--size", "64M")
    share.remount()
    assert 0 < share.verify("file5000") <= 5000
    assert g.cache.stats()["checksum_failures"] > 0
