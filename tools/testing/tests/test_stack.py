# SPDX-License-Identifier: GPL-2.0
"""The module leaves room on the kernel's stack, which Rust's large frames could use up."""

from pathlib import Path

from harness import KiB, MiB, commit, test
from tests.control import configure
from tests.hardship import mount_breakable
from tests.workload import FileSet

TRACING = Path("/sys/kernel/tracing")
# Of 16 KiB, with the kernel's own frames and its random offset of up to 1 KiB. A real machine
# needs the rest for deeper stacks of drivers, and for reclaim.
MOST = 10 * KiB


@test(wide=True, xfs=True, alone=True, timeout=600)
def room_is_left_in_a_start_a_read_and_a_resize(g):
    """Only Debian's kernel has the stack tracer."""
    mount_breakable(g)
    share = g.share("nfs3")
    sets = [FileSet(share, "large", 1, 2 * MiB), FileSet(share, "small", 4, 9 * KiB)]
    for files in sets:
        files.create()
    Path("/proc/sys/kernel/stack_tracer_enabled").write_text("1")
    g.cache.load(size="128M")
    for files in sets:
        assert files.read() == files.bytes
    commit()
    configure(size="64M")
    configure(dir="")
    configure(dir=g.cache.dir)
    for files in sets:
        assert files.read() == 0
    g.cache.unload()
    print((TRACING / "stack_trace").read_text())
    assert 0 < int((TRACING / "stack_max_size").read_text()) <= MOST
