# SPDX-License-Identifier: GPL-2.0
"""The cache's directory among mounts, backups and journals, and what is logged about it."""

import os
from pathlib import Path

from harness import KiB, MiB, commit, run, test, wait_for
from harness.system import mount, unmount
from tests.control import configure
from tests.hardship import failing, mount_breakable, read_only, segment_files
from tests.larderctl import UNWELL, assert_caches, ctl, datasets, refusal, report, start
from tests.workload import FileSet

# After failures, the writer tries again only every 8 s.
NOTICED = 20


def start_on_bare_mount_point(g):
    g.server_disk.ensure_mounted()
    g.disk.path = g.cache.dir = g.server_disk.path / "point"
    g.cache.dir.mkdir()
    config = Path("/tmp/larder.conf")
    config.write_text(f"dir {g.cache.dir}\nsize 64M\nsettle 0\n")
    ctl("start", "--config", config)
    return config, g.share("nfs3")


@test()
def second_start_moves_to_the_disk(g):
    config, share = start_on_bare_mount_point(g)
    assert_caches(g, share)
    assert report("start", "--config", config)["cached_bytes"] > 0
    assert g.cache.stats()["hit_bytes"] > 0, "it was restarted for nothing"

    g.disk.mount()
    wait_for(lambda: g.cache.state() == "hidden", "the state to show it", NOTICED)
    assert "larderctl start" in ctl("status", status=UNWELL).stdout
    files = FileSet(share, "files", 1, 300 * KiB).create()
    assert files.read() == files.read() == files.bytes
    assert g.cache.stats()["io_errors"] == 0

    assert not report("start", "--config", config)["already_running"]
    assert files.read() == files.bytes
    ctl("status")
    ctl("stop")
    assert report("check", g.cache.dir)["cached_bytes"] == files.bytes
    g.disk.unmount()


@test()
def second_start_refuses_what_the_first_would(g):
    config, share = start_on_bare_mount_point(g)
    mount("tmpfs", "tmpfs", g.cache.dir)
    assert "unsuitable filesystem" in refusal("start", "--config", config)
    assert report("status", status=UNWELL)["state"] == "hidden"
    assert not os.listdir(g.cache.dir)
    unmount(g.cache.dir)
    wait_for(lambda: g.cache.state() == "running", "the cache to carry on", NOTICED)
    assert_caches(g, share)

    mount("tmpfs", "tmpfs", g.cache.dir / "larder", "mode=700")
    assert "is a mount point" in refusal("start", "--config", config)
    unmount(g.cache.dir / "larder")
    ctl("start", "--config", config)

    g.disk.mount()
    (g.cache.dir / "larder").mkdir(mode=0o755)
    assert "not root's own" in refusal("start", "--config", config)
    # Nothing that is written later may start it by the way.
    (g.cache.dir / "larder").rmdir()
    configure(size="64M")
    assert g.cache.state() == "stopped"
    g.disk.unmount()


@test()
def a_copy_on_another_disk_has_the_data_and_the_datasets(g):
    start(g, "--size", "64M")
    share = g.share("nfs3")
    files = FileSet(share, "files", 2, MiB + 1).create()
    ctl("dataset", "add", "set", share.path / "files")
    ctl("stop")
    other = g.server_disk.path / "other"
    other.mkdir()
    run("cp", "-a", g.cache.dir / "larder", other)
    ctl("start", "--dir", other)
    assert files.read() == 0
    assert datasets()["set"]["resident"] == g.cache.stats()["pinned_bytes"] == files.bytes


@test()
def backups_skip_the_cache(g):
    g.cache.load(size="64M")
    share = g.share("nfs3")
    assert_caches(g, share)
    tag = g.cache.dir / "larder/CACHEDIR.TAG"
    for spoil in (lambda: None, tag.unlink, lambda: tag.write_text("Sign")):
        configure(dir="")
        spoil()
        configure(dir=g.cache.dir)
        listed = run("tar", "--exclude-caches", "-cvf", "/dev/null", "-C", g.cache.dir, "larder")
        assert listed.stdout.split() == ["larder/", "larder/CACHEDIR.TAG"]
    configure(dir="")
    assert report("check", g.cache.dir)["cached_bytes"] > 0


def page_cache(g):
    sizes = run("fincore", "--bytes", "--noheadings", "--output", "RES", *segment_files(g))
    return sum(map(int, sizes.stdout.split()))


@test(each={"mount_option": "data=journal", "attribute": "nodelalloc"})
def journalled_data_stays_out_of_the_page_cache(g, options):
    g.disk.mount(options)
    if options == "nodelalloc":
        run("chattr", "+j", g.disk.path)
    g.cache.load(size="1G", memory="16M")
    share = g.share("nfs3")
    large = FileSet(share, "large", 2, 10 * MiB).create()
    small = FileSet(share, "small", 20, 30 * KiB).create()
    # Plain reads could outrun the journal, and have their fills dropped.
    ctl("warm", share.path)
    assert page_cache(g) == 0
    g.cache.reload(size="1G", memory="16M")
    assert large.read() == small.read() == 0
    # A window may still be loading ahead.
    wait_for(lambda: page_cache(g) == 0, "the page cache to be empty", NOTICED)
    assert g.cache.stats()["io_errors"] == 0


@test()
def log_names_the_operation_the_file_and_the_cause(g):
    mount_breakable(g)
    loop = g.disk.path / "loop"
    loop.symlink_to(loop)
    assert f"cannot look up {loop}: a symlink is in the way" in g.cache.refused(dir=loop)

    g.cache.load(size="64M")
    share = g.share("nfs3")
    old, new = (FileSet(share, name, 1, 2 * MiB).create() for name in ("old", "new"))
    old.read()
    commit()
    with read_only(g.disk):
        new.read()
        path = rf"{g.cache.dir}/larder/[-\w]+"
        g.log.wait_for(f"cannot open or create {path}: the filesystem is read-only", NOTICED)
    with failing(g.disk):
        old.read()
        g.log.wait_for(r"cannot read .*segment-\d+: the disk reports an I/O error", NOTICED)
    assert not g.log.lines(r"larder: .*\bE[A-Z]{2,}\b")
