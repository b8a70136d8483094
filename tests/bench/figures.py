"""What the benchmarks share: their rows, and what they read of a daemon."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from harness import Node

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))
SM_LOG = Path("/run/lab/sm0/opensm.log")

misses: list[str] = []


def show(work: str, figure: float, target: float, unit: str, detail: str) -> None:
    if figure > target:
        misses.append(work)
    verdict = "met" if figure <= target else "MISSED"
    print(f"{work:<44}{figure:>7.2f} {unit:<3} target {target:<5g}{verdict:<8}{detail}", flush=True)


def spread(runs: Sequence[float]) -> str:
    return f"{median(runs):.2f} ({min(runs):.2f} to {max(runs):.2f})"


def cpu_seconds(node: Node) -> float:
    return int(Path(f"/proc/{node.pid}/schedstat").read_text().split()[0]) / 1e9


def status_field(node: Node, name: str) -> int:
    return int(Path(f"/proc/{node.pid}/status").read_text().split(f"\n{name}:")[1].split()[0])


def wait_until_quiet(seconds: float = 0.5) -> None:
    """Until the SM has stopped working off the last measurement."""
    def activity() -> object:
        return Path("/proc/softib").read_text(), SM_LOG.stat().st_size
    before = None
    while (now := activity()) != before:
        before = now
        time.sleep(seconds)


def run_parts(bench: object, usual: Sequence[str]) -> None:
    for part in sys.argv[1:] or usual:
        getattr(bench, part)()
    if misses:
        sys.exit("bench: missed: " + "; ".join(misses))
