# SPDX-License-Identifier: GPL-2.0
"""Results as a bar chart, in SVG."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from ..model import CACHEFILES, LARDER, NONE
from .results import Result

COLOURS = {NONE: "#9aa0a6", CACHEFILES: "#e08a2e", LARDER: "#1f6fb5"}
CHARTED = ("tree", "tar", "cat200", "random", "parallel")
WIDTH, LEFT, BAR_SPACE, TOP = 860, 330, 440, 64
BAR, GAP = 12, 11


class Group(NamedTuple):
    label: str
    detail: str
    seconds: dict[str, float]


def groups(result: Result) -> Iterator[Group]:
    for state in result.states():
        if state == "page cache" or (state == "cold" and not result.job.plain):
            continue
        seconds = {}
        for backend in COLOURS:
            # Without a cache every read is cold.
            own = "cold" if (backend, state) == (NONE, "warm") else state
            if samples := result.select(backend, own):
                seconds[backend] = result.median(backend, own)
                files, size = samples[0]["files"], samples[0]["bytes"]
        if seconds:
            amount = f"{files:,} file{'s' * (files > 1)}, {size / 2**20:.0f} MiB"
            setting = [] if result.job.plain else [result.setting]
            label = f"{result.job.workload}, {state}"
            yield Group(label, ", ".join([amount, *setting]), seconds)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, backend: str) -> str:
    size = f'width="{width:.0f}" height="{BAR - 1}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[backend]}"/>'


def draw(results: list[Result]) -> str:
    title = "Time to read (shorter is better); each group has its own scale"
    shapes = [text(16, 24, title, ' font-size="15" font-weight="bold"')]
    for index, backend in enumerate(COLOURS):
        x = LEFT + index * 110
        shapes += [box(x, 38, BAR, backend), text(x + BAR + 5, 48, backend)]
    y = TOP
    for group in (g for r in results if r.job.workload in CHARTED for g in groups(r)):
        shapes.append(text(LEFT - 10, y + 15, group.label, ' text-anchor="end" font-size="13"'))
        shapes.append(text(LEFT - 10, y + 29, group.detail, ' text-anchor="end" fill="#666"'))
        for row, (backend, seconds) in enumerate(group.seconds.items()):
            length = BAR_SPACE * seconds / max(group.seconds.values())
            shapes.append(box(LEFT, y + row * BAR, length, backend))
            shapes.append(text(LEFT + length + 5, y + row * BAR + 10, f"{seconds:.3g} s"))
        y += len(COLOURS) * BAR + GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
            f'viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="11">',
            "<!-- SPDX-License-Identifier: GPL-2.0 -->",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
