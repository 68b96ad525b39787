"""Timing whole processes, and printing the results as ratios."""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

GATEAUDIT = Path(sysconfig.get_path("scripts")) / "gateaudit"
# Findings and missing proof are results, too. Anything else means that the work was not done.
_FINISHED = (0, 1, 3)
# Left to itself, redocly would spend a part of its time on the network.
_SETTINGS = {
    "LC_ALL": "C.UTF-8",
    "REDOCLY_TELEMETRY": "off",
    "REDOCLY_SUPPRESS_UPDATE_NOTICE": "true",
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float = 0

    def __add__(self, later: "Timing") -> "Timing":
        return Timing(self.seconds + later.seconds, max(self.peak_mb, later.peak_mb))

    def speed_beside(self, peer: "Timing | None") -> float | None:
        return peer and peer.seconds / self.seconds


@dataclass
class Bench:
    folder: Path
    requests: int
    runs: int
    _made: set[str] = field(default_factory=set)

    def file(self, name: str, make: Callable[[Path], object]) -> Path:
        """Makes an input the first time that it is asked for."""
        if name not in self._made:
            make(self.folder / name)
            self._made.add(name)
        return self.folder / name

    def time(self, *command: object, fresh: Path | None = None, runs: int | None = None) -> Timing:
        """The median run. `fresh` is removed before each one."""
        timings = []
        for _ in range(runs or self.runs):
            if fresh:
                shutil.rmtree(fresh, ignore_errors=True)
            timings.append(self._once(list(map(str, command))))
        seconds = statistics.median(each.seconds for each in timings)
        return Timing(seconds, max(each.peak_mb for each in timings))

    def peer(self, work: str, *command: object) -> Timing | None:
        """Times another program and prints its row, which says so if it is not installed."""
        if not shutil.which(str(command[0])):
            print(f"| {work} | | | not installed |", flush=True)
            return None
        row(work, timing := self.time(*command))
        return timing

    def _once(self, command: list[str]) -> Timing:
        errors = self.folder / "stderr.txt"
        start = time.perf_counter()
        with errors.open("wb") as stderr:
            # GNU time forks from a small process. A child of this one would inherit its peak.
            code = subprocess.call(
                ["time", "--quiet", "--format=\n%M", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                cwd=self.folder,
                env=os.environ | _SETTINGS,
            )
        seconds = time.perf_counter() - start
        if code not in _FINISHED or "Traceback" in errors.read_text():
            sys.exit(f"{' '.join(command)} exited {code}:\n{errors.read_text()}")
        return Timing(seconds, int(errors.read_text().split()[-1]) / 1024)


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Work | Seconds | Peak MB | Ratio |\n|---|--:|--:|---|", flush=True)


def row(work: str, timing: Timing, ratio: float | None = None, meaning: str = "") -> None:
    peak = f"{timing.peak_mb:,.0f}" if timing.peak_mb else ""
    compared = (
        ""
        if ratio is None
        else f"{ratio:,.{0 if ratio >= 100 else 3 if ratio < 0.1 else 2}f} × {meaning}"
    )
    print(f"| {work} | {timing.seconds:.2f} | {peak} | {compared} |", flush=True)
