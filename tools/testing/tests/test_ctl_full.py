# SPDX-License-Identifier: GPL-2.0
"""Why data is not stored, above all on a full disk, and removing what cachefiles left there."""

import os
import shutil
from pathlib import Path

from harness import MiB, drop_caches, run, test, wait_for
from tests import hardship
from tests.larderctl import NOBODY, UNWELL, assert_caches, ctl, refusal, report


def listing(directory):
    return run("find", directory, "-printf", "%p %y %s\n").stdout


def fill_cachefiles(g, size):
    """Leaves the daemon running."""
    g.cachefiles.start()
    share = g.share("nfs3")
    share.put("file", size)
    share.verify("file")
    share.unmount()
    drop_caches()
    objects = (g.cachefiles.dir / "cache").glob
    return wait_for(lambda: list(objects("I*/@*/*")), "cachefiles to keep the file")[0]


@test()
def a_full_disk_is_shown_with_its_remedy(g):
    fill_cachefiles(g, 2 * MiB)
    g.cachefiles.stop()
    share = g.share("nfs3")
    share.put("new", MiB)
    with hardship.crowded(g.disk, "blocks", 0.5):
        assert "the state is full" in ctl("start", "--dir", g.cachefiles.dir, "--settle", 0).stderr
        assert g.fill(share, "new") == share.verify("new") == MiB
        # This also reads the directories in, for which status has only three seconds.
        assert report("remove-cachefiles", "--dry-run")["files"] == 1
        status = report("status", status=UNWELL)
        assert status["state"] == "full"
        assert status["cachefiles_data"]["bytes"] >= 2 * MiB
        assert 'larder_state{state="full"} 1\n' in ctl("metrics").stdout
        for user in ((), NOBODY):
            text = ctl("status", status=UNWELL, user=user).stdout
            assert "bstop" in text and "larderctl remove-cachefiles" in text

        assert report("remove-cachefiles")["bytes"] == status["cachefiles_data"]["bytes"]
        assert not any((g.cachefiles.dir / name).exists() for name in ("cache", "graveyard"))
        assert "cachefiles" not in ctl("status", status=UNWELL).stdout.partition("MOUNT")[2]
    wait_for(lambda: g.cache.state() == "running", "the cache to find room")
    assert_caches(g, share)


@test()
def only_the_data_of_cachefiles_is_removed(g):
    stored = fill_cachefiles(g, MiB)
    top, volume = g.cachefiles.dir, stored.parent.parent
    assert "cachefilesd" in refusal("remove-cachefiles", top)
    assert stored.exists()
    g.cachefiles.stop()

    # Real data of cachefiles, behind a link, a bind mount and another filesystem.
    outside, memory = g.disk.path / "outside", Path("/mnt/memory")
    run("cp", "-a", stored.parent, outside)
    memory.mkdir()
    run("mount", "-t", "tmpfs", "none", memory)
    shutil.copy(stored, memory)
    link, bound, mounted = [path for path in volume.iterdir() if path != stored.parent][:3]
    link.rmdir()
    link.symlink_to(outside)
    run("mount", "--bind", outside, bound)
    run("mount", "--bind", memory, mounted)
    (top / "graveyard").rmdir()
    (top / "graveyard").symlink_to(outside)
    strangers = [top / "cache/notes", top / "cache/Images/@00/Dog", stored.parent / "Diary"]
    for path in strangers:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    os.mkfifo(stored.parent / "Dpipe")

    before, elsewhere = listing(top), listing(outside) + listing(memory)
    planned = report("remove-cachefiles", "--dry-run", top)
    assert "root" in refusal("remove-cachefiles", top, user=NOBODY)
    assert listing(top) == before
    assert report("remove-cachefiles", top) == {**planned, "dry_run": False}
    assert (planned["files"], planned["kept"]) == (1, 8) and planned["bytes"] >= MiB
    assert not stored.exists()
    assert listing(outside) + listing(memory) == elsewhere
    assert all(path.read_text() == "mine" for path in strangers)
    assert "no data of cachefiles" in ctl("remove-cachefiles", top).stdout


@test()
def data_that_was_not_stored_is_explained(g):
    g.cache.load(settle=3600)
    share = g.share("nfs3")
    share.put("file", MiB)
    assert "Skipped" not in ctl("status").stdout
    assert g.fill(share, "file") == share.verify("file") == MiB
    assert "Skipped: 2.00 MiB of files changed less than `settle`" in ctl("status").stdout
