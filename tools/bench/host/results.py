# SPDX-License-Identifier: GPL-2.0
"""The samples of a run, as results.json keeps them."""

import json
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..model import DISKS, LINKS, Job, Sample

KiB = 1 << 10
MiB = 1 << 20


@dataclass
class Result:
    """One job. took is the seconds it needed, set-up included."""

    job: Job
    samples: list[Sample]
    error: str = ""
    took: int = 0
    guest: dict[str, Any] = field(default_factory=dict)

    @property
    def setting(self) -> str:
        """The disk and the link, where they are not the fastest."""
        disk = DISKS[self.job.disk].label if self.job.disk != "fast" else ""
        link = LINKS[self.job.link].label if self.job.link != "loopback" else ""
        return ", ".join(filter(None, [disk, link]))

    @property
    def title(self) -> str:
        scale = f"scale {self.job.scale:g}" if self.job.scale != 1 else ""
        return ", ".join(filter(None, [self.job.workload, scale, self.setting]))

    def states(self) -> list[str]:
        return list(dict.fromkeys(sample["state"] for sample in self.samples))

    def select(self, backend: str, state: str) -> list[Sample]:
        return [s for s in self.samples if (s["backend"], s["state"]) == (backend, state)]

    def median(self, backend: str, state: str, metric: str = "seconds") -> float:
        """Raises LookupError if that was not run. A counter that stood still is left out."""
        samples = self.select(backend, state)
        if not samples:
            raise LookupError(f"{backend}, {state}")
        return float(statistics.median(sample.get(metric, 0) for sample in samples))

    def by_round(self, backend: str, state: str, metric: str) -> dict[int, float]:
        """The median of each round's passes."""
        rounds = defaultdict(list)
        for sample in self.select(backend, state):
            rounds[sample["round"]].append(sample.get(metric, 0))
        return {number: float(statistics.median(values)) for number, values in rounds.items()}

    def mean_write(self, backend: str, state: str) -> float:
        writes = self.median(backend, state, "writes")
        return self.median(backend, state, "written_bytes") / writes if writes else 0


def load(path: Path) -> list[Result]:
    entries = json.loads(path.read_text())["results"]
    return [Result(**{**entry, "job": Job(**entry["job"])}) for entry in entries]


def save(path: Path, results: list[Result], targets: list[dict[str, object]]) -> None:
    document = {"targets": targets, "results": [asdict(result) for result in results]}
    path.write_text(json.dumps(document, indent=1) + "\n")
