"""Seeded random faults on the whole lab, with joins and leaves in between: soak.py SEED FAULTS."""

import random
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import DEFAULT_PARTITION, Lab, Node, Stream, check_kernel_log, wait_for

CONFIG = "[daemon]\naudit-interval = 5\n[group base]\naddress = 239.7.0.0/28\n"
PARTITION = "p=0x10, ipoib : ALL=full;"
CHILD = "ib0.8010"
STREAMS_MAX = 3
RANGES = [f"239.7.{block}.0/29" for block in range(1, 7)]

# The heap grows in steps, as one more block of tickets or one more table is needed at a peak.
MEMORY_SLACK_KB = 256


def usage(node: Node) -> tuple[int, int]:
    """Private memory in kB, and descriptors."""
    status = Path(f"/proc/{node.pid}/status").read_text()
    return (int(status.split("RssAnon:")[1].split()[0]),
            len(list(Path(f"/proc/{node.pid}/fd").iterdir())))


class Soak:
    def __init__(self, lab: Lab, seed: int):
        self.lab, self.random = lab, random.Random(seed)
        self.nodes = lab.nodes
        # Node 0 carries the SM, and the daemon of node 1 is never restarted, so that it can grow.
        self.victims = self.nodes[1:]
        lab.partitions(DEFAULT_PARTITION, PARTITION)
        for node in self.nodes:
            node.add_child(0x8010)
            node.start(CONFIG)
        self.streams: list[Stream] = []
        self.streams_checked = self.streams_started = 0
        self.baseline = self.measure_at_rest()

    def hold_for_a_while(self) -> None:
        """The length of a fault is part of the random input; nothing waits on it."""
        time.sleep(self.random.uniform(0, 0.6))

    def change_holds(self) -> None:
        node, choose = self.random.choice(self.nodes), self.random.choice
        groups, job = [choose(RANGES)], f"job{self.random.randrange(3)}"
        kind = ("derived" if job != "job0" else "assigned" if node is self.nodes[2] else None)
        action = choose(["join", "join", "leave", "alloc", "release"])
        if action == "join":
            node.call("Join", groups=groups, interface=choose(["ib0", CHILD]), noWait=True,
                      space=choose(["ipoib", "udp"]), sendOnly=choose([False, False, True]))
        elif action == "leave":
            node.call("Leave", groups=groups)
        elif action == "alloc" and kind:
            node.call("Alloc", job=job, kind=kind, interface="ib0", noWait=True)
        else:
            node.call("Release", job=job)

    def change_programs(self) -> None:
        """Programs that never join again. Their traffic is checked before they end."""
        if len(self.streams) == STREAMS_MAX:
            self.end_stream(self.streams[0])
            return
        for node in (pair := self.random.sample(self.nodes, 2)):
            self.lab.fabric("wait", node.number)
        self.lab.wait_for_ipoib()
        self.streams_started += 1
        group = f"239.7.9.{self.streams_started}"
        kinds: list[tuple[str, list[str]]] = [(group, []), (group, ["-i"])]
        # A join of MGID 0 just after a restart could beat the daemon, and corrupt the kernel.
        if not any(":a01b:" in other.mgid and pair[1] in other.nodes for other in self.streams):
            kinds += [("::", [])] * 2
        group, options = self.random.choice(kinds)
        stream = Stream(pair[0], pair[1], group, options=[*options, "-r", 10])
        stream.wait_for_protection("ready")
        self.streams.append(stream)

    def end_stream(self, stream: Stream) -> None:
        wait_for(lambda: stream.arrivals(time.monotonic() - 0.3) or self.is_beyond_help(stream),
                 f"traffic on {stream.mgid}", 120)
        self.streams_checked += 1
        stream.stop()
        self.streams.remove(stream)

    @staticmethod
    def is_beyond_help(stream: Stream) -> bool:
        """A port that was off the fabric cannot tell its assigned group from a stranger's."""
        return any(node.protected()[stream.mgid]["reason"] == "assigned-mgid-gone"
                   for node in stream.nodes)

    def during(self, begin: Callable[[], object], end: Callable[[], object]) -> None:
        begin()
        self.change_holds()
        self.hold_for_a_while()
        end()

    def restart_daemon(self, node: Node) -> None:
        if node is not self.nodes[1]:
            node.stop(self.random.choice([signal.SIGKILL, signal.SIGUSR2]))
            node.start(None)

    def replug(self, node: Node) -> None:
        for stream in [stream for stream in self.streams if node in stream.nodes]:
            self.end_stream(stream)
        self.during(lambda: self.lab.fabric("unplug", node.number),
                    lambda: self.lab.fabric("plug", node.number))
        node.add_child(0x8010)

    def faults(self, node: Node) -> dict[str, Callable[[], object]]:
        lab, number, during = self.lab, node.number, self.during
        return {
            "SM restart": lambda: lab.sm("restart"),
            "SA pause": lambda: during(lambda: lab.sm("pause"), lambda: lab.sm("resume")),
            "cable pull": lambda: during(lambda: lab.link("down", number),
                                         lambda: lab.link("up", number)),
            "loss": lambda: during(lambda: lab.link("loss", number, value=30),
                                   lambda: lab.link("loss", number, value=0)),
            "partition removed": lambda: during(
                lambda: lab.partitions(DEFAULT_PARTITION),
                lambda: lab.partitions(DEFAULT_PARTITION, PARTITION)),
            "interface down": lambda: during(lambda: node.ip(f"link set {CHILD} down"),
                                             lambda: node.ip(f"link set {CHILD} up")),
            "interface deleted": lambda: during(lambda: node.ip(f"link delete {CHILD}"),
                                                lambda: node.add_child(0x8010)),
            "daemon restart": lambda: self.restart_daemon(node),
            "adapter replugged": lambda: self.replug(node),
        }

    def disturb(self, count: int) -> None:
        for step in range(1, count + 1):
            node = self.random.choice(self.victims)
            name, fault = self.random.choice(list(self.faults(node).items()))
            print(f"fault {step}: {name} (node {node.number})", flush=True)
            fault()
            for _ in range(3):
                self.change_holds()
            if self.random.random() < 0.3:
                self.change_programs()
        while self.streams:
            self.end_stream(self.streams[0])

    def check_converged(self) -> None:
        for node in self.nodes:
            node.wait_until_sa_agrees(timeout=120)

    def measure_at_rest(self) -> list[tuple[int, int]]:
        """With every hold that the run can make taken and dropped, so that peaks do not count."""
        for node in self.nodes:
            for interface in "ib0", CHILD:
                for space in "ipoib", "udp":
                    node.call("Join", groups=RANGES, interface=interface, space=space, timeout=120)
            node.call("Leave", groups=RANGES)
            for job in range(3):
                node.call("Release", job=f"job{job}")
        self.check_converged()
        return [usage(node) for node in self.nodes]

    def check_no_growth(self) -> None:
        for node, before, after in zip(self.nodes, self.baseline, self.measure_at_rest()):
            print(f"node {node.number}: {before[0]} kB and {before[1]} descriptors before, "
                  f"{after[0]} kB and {after[1]} after")
            assert after[0] <= before[0] + MEMORY_SLACK_KB and after[1] <= before[1]
        wait_for(lambda: self.lab.services() == [], "leases to run out", 120)


def main() -> None:
    seed, faults = map(int, sys.argv[1:])
    lab = Lab()
    soak = Soak(lab, seed)
    try:
        soak.disturb(faults)
        soak.check_converged()
        soak.check_no_growth()
        check_kernel_log()
    except Exception:
        for node in lab.nodes:
            print(f"--- node {node.number}\n{node.log[-3000:]}")
        print(f"soak: seed {seed} failed")
        raise
    print(f"soak: seed {seed}, {faults} faults on {len(lab.nodes)} nodes: the SA agrees, and "
          f"{soak.streams_checked} pairs of programs were checked")


if __name__ == "__main__":
    main()
