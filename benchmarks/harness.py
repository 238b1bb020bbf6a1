"""Timing, memory and result rows shared by the benchmarks."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

MODELS = Path(__file__).parent.parent / "tests" / "models"
RELUC = [str(Path(sys.executable).with_name("reluc"))]


@dataclass(frozen=True)
class Row:
    """One measurement. `met` is None where there is no goal."""

    case: str
    result: str
    peer: str = ""
    goal: str = ""
    met: bool | None = None


def seconds(work, repeats=7, budget=2.0):
    """The least time of several calls; fewer calls once `budget` seconds are spent."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def process(command, cwd=None, env=None):
    """Run a command to its end: its seconds and its peak memory in MB."""
    # A child inherits its parent's peak, so a small launcher stands between this process and it.
    launcher = (
        "import resource, subprocess, sys, time\n"
        "start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-S", "-c", launcher, *map(str, command)]
    done = subprocess.run(words, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True)
    elapsed, kilobytes = done.stdout.split()
    return float(elapsed), int(kilobytes) / 1024


def duration(value):
    """Seconds in the unit that suits them."""
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value * 1e9:.3g} ns"
