# SPDX-License-Identifier: GPL-2.0
"""larderctl profile, against the servers' counters. V=1 shows the forecasts."""

import json
import os
import random
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import KiB, MiB, run, test
from harness.system import mount, unmount
from tests.access import read_ranges, wait_for_reads
from tests.larderctl import FAILED, NOBODY, NOT_RUNNING, ctl, report
from tests.workload import Zeros

PAGE = 4 * KiB
CGROUPS = Path("/mnt/cgroups")


@contextmanager
def profiled(*options):
    """The report is in the dictionary when the block ends."""
    command = ["larderctl", "--json", "profile", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            first_line = process.stderr.readline()
            assert b"Ctrl-C" in first_line, first_line
            profile = {"pid": process.pid}
            yield profile
            wait_for_reads()
        finally:
            process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    profile.update(json.loads(output))


@test()
def further_signals_do_not_lose_the_report(g):
    g.cache.load()
    share = g.share("nfs3")
    share.put("file", MiB)
    with profiled() as profile:
        assert share.verify("file") == MiB
        wait_for_reads()
        stat = Path(f"/proc/{profile['pid']}/stat")
        while ") Z " not in stat.read_text():
            os.kill(profile["pid"], signal.SIGINT)
    assert figures(profile) == (0, MiB, 0)
    assert any("page cache" in note for note in profile["notes"])


def figures(row):
    return row["hit_bytes"], row["miss_bytes"], row["bypassed_bytes"]


def ranking(rows):
    return [(row["name"], *figures(row)) for row in rows]


@contextmanager
def cgroup(name):
    """Gives the words that run a command in a new cgroup."""
    mount("cgroup2", "none", CGROUPS)
    (CGROUPS / name).mkdir()
    try:
        yield "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', CGROUPS / name
    finally:
        (CGROUPS / name).rmdir()
        unmount(CGROUPS)


@test(each=["nfs3", "nfs4.2", "smb", "9p"], smp=True, debug=["nfs3"])
def says_who_read_what(g, protocol):
    g.cache.load(size="64M")
    share = g.share(protocol)
    odd = "a b/&" if protocol == "smb" else 'a b/<i>&"\\040\n\x1b[2Jé'
    hot, cold, direct = 300 * KiB, 200 * KiB + 1, 64 * KiB
    for name, size in {"d/hot": hot, odd: cold, "d/direct": direct, "warmed": PAGE}.items():
        share.put(name, size)
    g.fill(share, "d/hot")
    with profiled() as profile, share.traffic() as traffic:
        assert share.verify("d/hot") == 0
        # The process and its cgroup are gone before the profile hears of them.
        with cgroup("job 1") as in_cgroup:
            run(*in_cgroup, *NOBODY, "cmp", share.path / odd, share.server.dir / odd)
        run("dd", f"if={share.path}/d/direct", "of=/dev/null", "bs=64K", "iflag=direct", "count=1")
        ctl("warm", share.path / "warmed")
        held = [os.readlink(file) for file in Path(f"/proc/{profile['pid']}/fd").iterdir()]
        assert not [file for file in held if file.startswith(str(share.path))]

    assert figures(profile) == (hot, cold, direct)
    assert traffic.bytes == cold + direct + profile["upkeep_bytes"] == cold + direct + PAGE
    assert ranking(profile["files"]) == [
        (f"{share.path}/d/hot", hot, 0, 0),
        (f"{share.path}/{odd}", 0, cold, 0),
        (f"{share.path}/d/direct", 0, 0, direct),
    ]
    assert ranking(profile["directories"]) == [
        (f"{share.path}", hot, cold, direct),
        (f"{share.path}/d", hot, 0, direct),
        (f"{share.path}/a b", 0, cold, 0),
    ]
    assert ranking(profile["users"]) == [("root", hot, 0, direct), ("nobody", 0, cold, 0)]
    assert ranking(profile["cgroups"]) == [("/", hot, 0, direct), ("/job 1", 0, cold, 0)]
    [calls] = profile["calls"]
    assert calls["saved_reads"] > 0 and (calls["sent"] is None) == (protocol == "9p")
    assert profile["lost_events"] == 0


@test(each=["nfs3", "nfs4.2"])
def follows_a_job_that_mounts_a_subdirectory(g, protocol):
    g.cache.load(size="64M")
    share = g.share(protocol)
    share.put("sub/sub/file", PAGE)
    source = run("findmnt", "-no", "SOURCE", share.path).stdout.strip()
    share.unmount()
    start = f"mount -t nfs -o fsc,nolock,vers={protocol[3:]} {source}/sub {share.path}"
    job = f"{start} && cmp {share.path}/sub/file {share.server.dir}/sub/sub/file && exit 7"
    profile = report("profile", "--", "sh", "-c", job, status=7)
    assert ranking(profile["files"]) == [(f"{share.path}/sub/file", 0, PAGE, 0)]
    assert profile["exit_status"] == 7
    assert profile["calls"][0]["sent"]["reads"] == 1


def nfs_calls_served():
    lines = Path("/proc/net/rpc/nfsd").read_text().splitlines()
    return [int(count) for line in lines if line.startswith("proc3") for count in line.split()[2:]]


@test()
def counts_calls_and_saves_a_trace_and_a_page(g):
    g.cache.load(size="64M")
    share = g.share("nfs3", "rsize=32768")
    share.put("hot", 128 * KiB)
    share.put("cold", 64 * KiB)
    g.fill(share, "hot")
    page, trace = Path("/tmp/profile.html"), Path("/tmp/profile.txt")
    trace.write_text("an older trace\n" * 100)
    with profiled("--html", page, "--trace", trace) as profile:
        before = nfs_calls_served()
        assert read_ranges(share, "hot", [(0, 128 * KiB)]) == 0
        assert read_ranges(share, "cold", [(0, 64 * KiB)]) == 64 * KiB
        served = [now - then for now, then in zip(nfs_calls_served(), before, strict=True)]
    sent = {"reads": 2, "metadata": sum(served) - 2, "writes": 0}
    assert profile["calls"] == [{"mountpoint": str(share.path), "saved_reads": 4, "sent": sent}]
    reads = [line.split() for line in trace.read_text().splitlines()[1:]]
    assert [(name.partition("@")[0], *rest) for name, *rest in reads] == [
        (f"{share.path}/hot", "0", "131072"),
        (f"{share.path}/cold", "0", "65536"),
    ]
    assert f"<td>{share.path}/hot</td>" in page.read_text()
    assert page.stat().st_mode & 0o077 == 0


@test()
def says_how_many_events_were_lost(g):
    g.cache.load(size="64M")
    share = g.share("nfs3")
    share.put("file", 4 * MiB)
    pages = [(offset, PAGE) for offset in range(0, 4 * MiB, 2 * PAGE)]
    with profiled("--buffer", "16K") as profile:
        os.kill(profile["pid"], signal.SIGSTOP)
        try:
            assert read_ranges(share, "file", pages) == 2 * MiB
        finally:
            os.kill(profile["pid"], signal.SIGCONT)
    # A miss has two events, and the file's look-up has one.
    assert abs(profile["lost_events"] - 2 * (len(pages) - profile["miss_bytes"] // PAGE)) <= 2
    assert f"lost {profile['lost_events']} events" in profile["notes"][0]


@test()
def explains_refusals_and_leaves_nothing_behind(g):
    ctl("profile", "--for", "1s", status=NOT_RUNNING)
    g.cache.load(size="64M")
    assert "needs root" in ctl("profile", user=NOBODY, status=FAILED).stderr
    assert "with a unit" in ctl("profile", "--for", "10", status=2).stderr
    ran, kept = Path("/tmp/profile-ran"), Path("/tmp/profile-kept")
    refused = ctl("profile", "--html", "/no/page", "--", "touch", ran, status=FAILED)
    assert "/no/page: No such file" in refused.stderr and not ran.exists()
    kept.write_text("kept")
    assert "same file" in ctl("profile", "--html", kept, "--trace", kept, status=FAILED).stderr
    assert "cannot run" in ctl("profile", "--trace", kept, "--", "/no/job", status=127).stderr
    assert kept.read_text() == "kept"
    full = ctl("profile", "--for", "1s", "--html", "/dev/full", status=FAILED)
    assert "No space left" in full.stderr and "nothing was read" in full.stdout

    def references():
        return Path("/sys/module/larder/refcnt").read_text()

    # Each event that perf has open holds the module.
    idle = references()
    with subprocess.Popen(["larderctl", "profile"], stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        busy = references()
        process.kill()
    assert busy != idle == references()


def zipf(generator, files, count):
    return generator.choices(files, [rank**-0.9 for rank in range(1, len(files) + 1)], k=count)


def mix(generator):
    """A loop, a scan and a Zipf load take turns."""
    loop, scan = list(range(140)) * 3, range(140, 280)
    streams = [iter(loop), iter(scan), iter(zipf(generator, range(280, 500), 240))]
    turns = [0] * len(loop) + [1] * len(scan) + [2] * 240
    generator.shuffle(turns)
    return [next(streams[turn]) for turn in turns]


# The order in which files of 512 KiB are read.
WORKLOADS = {
    "loop": lambda _: list(range(270)) * 3,
    "zipf": lambda generator: zipf(generator, range(700), 800),
    "mix": mix,
}


@test(each=list(WORKLOADS), timeout=400)
def forecast_comes_true(g, workload):
    """The same reads are made at two sizes, and each profile forecasts the other."""
    order = WORKLOADS[workload](random.Random(1))
    g.cache.load()
    share = g.share("nfs3")
    files = Zeros(share, "files", max(order) + 1, 512 * KiB).create()
    found, forecast = {}, {}
    for size, other in [(64 * MiB, 128 * MiB), (128 * MiB, 64 * MiB)]:
        g.cache.unload()
        shutil.rmtree(g.cache.dir / "larder")
        g.cache.load(size=size)
        share.remount()
        with profiled() as profile:
            sent = files.read(order)
        stats = g.cache.stats()
        assert figures(profile) == (stats["hit_bytes"], sent, 0), profile["notes"]
        found[size] = 100 * stats["hit_bytes"] / (stats["hit_bytes"] + sent)
        [point] = (point for point in profile["forecast"]["sizes"] if point["size"] == other)
        forecast[other] = 100 * point["hit_rate"]
        per_day = 86400 / profile["seconds"]
        print(f"{size >> 20}M hit {found[size]:.1f}% and wrote {stats['written_bytes'] >> 20}M")
        written = point["daily_write_bytes"] / per_day / MiB
        print(f"Its forecast for {other >> 20}M: {forecast[other]:.1f}%, {written:.0f}M")
    assert found[128 * MiB] - found[64 * MiB] > 6, "the size makes too little difference"
    assert all(abs(forecast[size] - found[size]) <= 3 for size in found), (forecast, found)
