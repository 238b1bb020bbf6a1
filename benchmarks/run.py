"""Run the benchmarks and print them as Markdown: `python benchmarks/run.py [AREA ...]`.

Each area runs in a process of its own, so that one's imports and caches do not help the next.
"""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import harness

AREAS = sorted(file.stem[6:] for file in Path(__file__).parent.glob("bench_*.py"))


def print_table(area):
    print(f"\n## {area.capitalize()}\n\n| Case | reluc | Peer | Goal |\n|---|---|---|---|")
    row: harness.Row
    for row in import_module(f"bench_{area}").rows():
        verdict = "" if row.met is None else ": met" if row.met else ": **missed**"
        cells = (row.case, row.result, row.peer, row.goal + verdict)
        print("|", " | ".join(cell.replace("|", "\\|") for cell in cells), "|", flush=True)


def main(areas):
    if unknown := set(areas) - set(AREAS):
        sys.exit(f"unknown area {min(unknown)}; choose from {', '.join(AREAS)}")
    if len(areas) == 1:
        return print_table(*areas)
    runs = [subprocess.run([sys.executable, __file__, area]) for area in areas or AREAS]
    sys.exit(any(run.returncode for run in runs))


if __name__ == "__main__":
    main(sys.argv[1:])
