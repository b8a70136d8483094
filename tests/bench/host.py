"""What one user can cost, with no fabric: each case at its usual size, and at ten times that."""

import contextlib
import os
import random
import resource
import select
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from programs import BUILD, Client, Node, encode

USER = 60001
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))
GROWTH_MAX, ANSWER_MAX_MS = 12, 50
ROOMY = "max-groups-per-user = 10000\n"

# Prepares a node for that size, yields, and then does the work that is measured.
Case = Callable[[Node, int], Iterator[None]]


@contextlib.contextmanager
def children() -> Iterator[Callable[[Callable[[], object]], None]]:
    """Gives a function that runs another in a process of its own, which lasts to the end."""
    pids = []

    def start(work: Callable[[], object]) -> None:
        if pid := os.fork():
            pids.append(pid)
            return
        try:
            work()
            signal.pause()
        finally:
            os._exit(1)
    try:
        yield start
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        ended = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        assert set(ended) <= {-signal.SIGKILL}, "a process of the benchmark failed"


def succeed(client: Client, method: str, **parameters: object) -> None:
    reply = client.call(method, **parameters)
    assert "error" not in reply, reply


def ranks(node: Node, size: int, waits: bool) -> Iterator[None]:
    def rank() -> None:
        os.nice(19)  # or root would wait for a CPU, behind 500 interpreters that are ending
        client = Client(node.socket, USER).send(encode("Alloc", {
            "job": "j", "count": 64, "untilExit": True, "timeout": 600, "noWait": not waits}))
        if not waits:
            assert "error" not in client.receive()
            client.send(encode("Watch", {"job": "j"}, more=True)).receive()
        keep.append(client)
        os.write(started[1], b".")
    keep: list[Client] = []
    started, root = os.pipe(), node.start().connect()
    yield
    with children() as start:
        for _ in range(size):
            start(rank)
            os.read(started[0], 1)
        succeed(root, "Ports")
    while node.descriptors() > 30:
        time.sleep(0.05)


def waiting_ranks(node: Node, size: int) -> Iterator[None]:
    """ranks that each wait for 64 groups"""
    return ranks(node, size, waits=True)


def watching_ranks(node: Node, size: int) -> Iterator[None]:
    """ranks that each hold and watch 64 groups"""
    return ranks(node, size, waits=False)


def join_and_leave(client: Client, interface: str) -> None:
    succeed(client, "Join", groups=["239.0.0.1"], interface=interface, noWait=True)
    succeed(client, "Leave", groups=["239.0.0.1"], interface=interface)


def log_flood(node: Node, size: int) -> Iterator[None]:
    """joins and leaves on 40 interface names in turn"""
    client = node.start().connect(USER)
    yield
    for turn in range(size):
        join_and_leave(client, f"absent{turn % 40}")
        node.read_log()


def many_partitions(node: Node, size: int) -> Iterator[None]:
    """partitions in requests past the quota, 16,000 groups held"""
    node.configure("[group held]\naddress = 239.1.0.0-239.1.62.127\n")
    client = node.start().connect(USER)
    groups = [f"ff12:401b:{0x8001 + number:x}::1" for number in range(size)]
    yield
    for _ in range(100):
        reply = client.call("Join", groups=groups, noWait=True)
        assert reply["parameters"].get("reason") == "quota-exceeded", reply


def deaf_watcher(node: Node, size: int) -> Iterator[None]:
    """interface names, past a watcher that does not read"""
    node.start().connect(USER).send(encode("Watch", more=True))
    client = node.connect(USER)
    yield
    for number in range(size):
        join_and_leave(client, f"absent{number}")
        node.read_log()


def one_way_lists(node: Node, size: int) -> Iterator[None]:
    """one-way List calls of 16,000 groups"""
    node.configure("[group held]\naddress = 239.1.0.0-239.1.62.127\n")
    clients = [node.start().connect(USER)] + [node.connect(USER) for _ in range(size - 1)]
    yield
    for client in clients:
        client.send(encode("List", oneway=True) + encode("Ports"))
    for client in clients:
        client.receive()


def scattered_groups(node: Node, size: int) -> Iterator[None]:
    """scattered groups joined one at a time"""
    node.configure(ROOMY)
    client = node.start().connect(USER)
    yield
    for number in random.Random(1).sample(range(1 << 22), size):
        succeed(client, "Join", groups=[f"ff15::{number >> 16:x}:{number & 0xffff:x}"], noWait=True)


def many_sections(node: Node, size: int) -> Iterator[None]:
    """sections with a P_Key each, at the start"""
    node.configure("".join(f"[group g{pkey}]\naddress = 239.0.0.1\npkey = {pkey:#x}\n"
                           for pkey in range(1, size + 1)))
    yield
    node.start()
    while select.select([node.daemon.stderr], [], [], 0.5)[0]:
        node.read_log()


CASES: list[tuple[Case, int]] = [
    (waiting_ranks, 50), (watching_ranks, 50), (log_flood, 1000), (many_partitions, 90),
    (deaf_watcher, 1500), (one_way_lists, 51), (scattered_groups, 400), (many_sections, 2000)]


@dataclass
class Cost:
    cpu: float
    written: int
    megabytes: float
    log_lines: int
    answer_ms: float


def spent(node: Node) -> tuple[float, int]:
    if not node.daemon:
        return 0, 0
    folder = Path(f"/proc/{node.daemon.pid}")
    return (int((folder / "schedstat").read_text().split()[0]) / 1e9,
            int((folder / "io").read_text().split("wchar:")[1].split()[0]))


def ask_as_root(node: Node, record: Path) -> None:
    """Connects anew each time, as mcastctl does, and keeps the longest wait."""
    longest = 0.0
    while True:
        began = time.monotonic()
        with contextlib.closing(Client(node.socket)) as client:
            succeed(client, "Ports")
        longest = max(longest, time.monotonic() - began)
        with record.open("a") as file:
            print(longest * 1000, file=file)
        time.sleep(0.005)


def measure(case: Case, size: int, with_root: bool = False) -> Cost:
    """Root's calls cost CPU too, so they are timed in a run of their own."""
    with (tempfile.TemporaryDirectory(prefix="mcastd-", dir="/dev/shm") as name,  # tmpfs, as /run
          contextlib.closing(Node(Path(name), BUILD)) as node):
        Path(name).chmod(0o755)
        record = Path(name, "answers")
        record.write_text("0\n")
        work = case(node, size)
        next(work)
        if node.daemon:
            succeed(node.connect(), "List", state="lost")  # by then the start's work is done
        before = spent(node)
        with children() as start:
            if with_root and node.daemon:
                start(lambda: ask_as_root(node, record))
            next(work, None)
        after = spent(node)
        return Cost(after[0] - before[0], after[1] - before[1], node.peak_megabytes(),
                    node.read_log().count("\n"), float(record.read_text().split()[-1]))


def run_case(case: Case, size: int) -> bool:
    runs = [(measure(case, size), measure(case, 10 * size)) for _ in range(ROUNDS)]
    small, large = (statistics.median(run[side].cpu for run in runs) for side in (0, 1))
    answer = statistics.median(measure(case, 10 * size, True).answer_ms for _ in range(ROUNDS))
    is_met = large <= GROWTH_MAX * small and answer <= ANSWER_MAX_MS
    usual, tenfold = runs[0]
    print(f"{size} and {10 * size} {case.__doc__}: {'met' if is_met else 'MISSED'}\n"
          f"    CPU {large / small:.1f} x ({small:.3f} to {large:.3f} s), "
          f"root's longest wait {f'{answer:.0f} ms' if answer else 'does not apply'}, "
          f"memory {usual.megabytes:.1f} to {tenfold.megabytes:.1f} MB, "
          f"written {usual.written >> 10} to {tenfold.written >> 10} KiB, "
          f"log {usual.log_lines} to {tenfold.log_lines} lines", flush=True)
    return is_met


def main() -> None:
    if os.geteuid():
        sys.exit("bench-host: only root can act as another user")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"Targets: at most {GROWTH_MAX} x the CPU, and root answered within {ANSWER_MAX_MS} ms.")
    results = [run_case(case, size) for case, size in CASES
               if not sys.argv[1:] or case.__name__ in sys.argv[1:]]
    if not results or not all(results):
        sys.exit("bench-host: a target was missed" if results else "bench-host: no such case")


main()
