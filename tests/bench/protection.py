"""What protecting other programs' groups costs and saves: protection.py [PART...], on 8 nodes."""

import re
import signal
import time
from collections.abc import Callable
from statistics import mean, median

from figures import ROUNDS, cpu_seconds, run_parts, show, spread, status_field, wait_until_quiet
from harness import CARRY, CHATTER, MCASTCTL, PUMP, Lab, Node, Program, Stream, wait_for

MANY = 256
BUSY_SECONDS = 30
LONG_ROUNDS = min(ROUNDS, 3)


def time_of(*conditions: Callable[[], bool]) -> list[float]:
    """When each first held, to about 20 ms."""
    times: dict[int, float] = {}
    deadline = time.monotonic() + 120
    while len(times) < len(conditions):
        assert time.monotonic() < deadline
        for index, condition in enumerate(conditions):
            if index not in times and condition():
                times[index] = time.monotonic()
        time.sleep(0.02)
    return [times[index] for index in range(len(conditions))]


def own_requests(node: Node) -> int:
    return node.counters().others


class Bench:
    def __init__(self) -> None:
        self.lab = Lab()
        self.node = self.lab[1]

    def quiet(self) -> None:
        self.node.start()
        wait_until_quiet(2)
        before = status_field(self.node, "voluntary_ctxt_switches")
        time.sleep(20)
        show("no multicast: wake-ups in 20 s",
             status_field(self.node, "voluntary_ctxt_switches") - before, 0, "", "")
        show("no multicast: SA requests since the start", self.node.counters().total, 0, "", "")
        self.node.stop()

    def start_ranks(self, ranks: int, groups: int) -> tuple[float, int]:
        """From the join of the last group until it is noted, and the daemon's requests."""
        watcher = self.node.start().spawn(MCASTCTL, "watch", "--protected")
        wait_until_quiet()
        self.lab.forget_requests()
        job = self.node.spawn("bash", "-c", f"for ((i = 0; i < {ranks}; i++)); do "
                              f'"$0" receive 239.6.0.$((i % {groups})) & done; wait', PUMP)
        joined, noted = time_of(lambda: len(set(job.output.splitlines())) >= groups,
                                lambda: watcher.output.count("ready") >= groups)
        job.wait_for_output("joined", ranks, 120)
        wait_until_quiet(3)
        requests = own_requests(self.node)
        self.node.run("pkill", "-x", "pump")
        job.process.wait()
        self.node.stop()
        return noted - joined, requests

    def noting(self) -> None:
        for work, ranks, groups in (("a program", 1, 1), ("128 ranks", 128, 1),
                                    ("128 ranks and groups", 128, 128)):
            delays, requests = zip(*(self.start_ranks(ranks, groups) for _ in range(LONG_ROUNDS)))
            show(f"{work}: noted after", max(delays), 2, "s", spread(delays))
            show(f"{work}: the daemon's SA requests", max(requests), 3, "", spread(requests))

    def busy(self) -> None:
        program = self.node.start().hold("239.6.0.1")
        wait_for(self.node.protected)
        server = self.node.spawn(CHATTER)
        wait_until_quiet(3)
        requests, cpu = own_requests(self.node), cpu_seconds(self.node)
        time.sleep(BUSY_SECONDS)
        show("beside a busy server: queries in 5 s",
             (own_requests(self.node) - requests) * 5 / BUSY_SECONDS, 1, "", "")
        show("beside a busy server: CPU", 100 * (cpu_seconds(self.node) - cpu) / BUSY_SECONDS, 1,
             "%", "")
        server.stop()
        program.stop()
        self.node.stop()

    def lost_in_restarts(self, group: str, with_daemon: bool) -> list[int]:
        pair = self.lab[1], self.lab[2]
        with self.lab.clear_of_ipoib():
            stream = Stream(*pair, group, options=["-r", 1000])
        helpers: list[Program] = []
        for node in pair:
            if with_daemon:
                node.start().wait_for_protection(stream.mgid, "ready")
            else:
                helpers.append(node.spawn(CARRY, stream.mlid))
                helpers[-1].wait_for_output("started")
        lost = []
        for _ in range(2 * ROUNDS):
            began = time.monotonic()
            self.lab.sm("restart")
            time.sleep(1.5)
            numbers = [number for _, number in stream.datagrams(began)]
            assert stream.arrivals(time.monotonic() - 0.5), "the traffic did not come back"
            lost.append(numbers[-1] - numbers[0] + 1 - len(numbers))
        for program in stream.sender, stream.receiver, *helpers:
            program.stop()
        for node in pair if with_daemon else ():
            node.stop()
        self.lab.restart_sm()
        return lost

    def loss(self) -> None:
        runs: dict[tuple[str, bool], list[int]] = {
            ("::", False): [], ("::", True): [], ("239.6.0.1", True): []}
        for _ in range(LONG_ROUNDS):
            for case, lost in runs.items():
                lost += self.lost_in_restarts(*case)
        base, *ours = runs.values()
        for work, lost in zip(("carried", "restored"), ours):
            show(f"datagrams lost in a restart, {work}", mean(lost) / mean(base), 1.2, "x",
                 f"means of {len(lost)}: {mean(lost):.0f} ({min(lost)} to {max(lost)}), "
                 f"baseline {mean(base):.0f} ({min(base)} to {max(base)})")

    def bare_rejoin(self) -> float:
        holders = [node.hold(f"239.6.0.0+{MANY}", rejoin=True, window=32)
                   for node in self.lab.nodes]
        wait_until_quiet()
        self.lab.sm("restart")
        wait_until_quiet(2)
        for holder in holders:
            holder.wait_for_output("joined", 2)
        seconds = max(float(holder.output.split()[-2]) for holder in holders)
        for holder in holders:
            holder.stop()
        return seconds

    def our_rejoin(self) -> float:
        nodes = [node.start() for node in self.lab.nodes]
        sender, *receivers = pumps = [
            node.spawn(PUMP, "-n", MANY, "-r", MANY, "receive" if node.number else "send",
                       "239.6.0.0") for node in nodes]
        for pump in pumps:
            pump.wait_for_output("joined")
        sender.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: all(node.metric("protected_groups") == MANY for node in nodes))
        wait_until_quiet(2)
        self.lab.sm("restart")
        wait_until_quiet(2)
        wait_for(lambda: all(node.metric("protected_groups", protection="lost") == 0
                             for node in nodes))
        seconds = max(group["lastOutage"] for node in nodes for group in node.protected().values())
        marks = [len(receiver.output) for receiver in receivers]
        sender.process.send_signal(signal.SIGCONT)
        for receiver, mark in zip(receivers, marks):
            wait_for(lambda: len({int(number) % MANY for number in re.findall(
                r" (\d+)\n", receiver.output[mark:])}) == MANY, "traffic on every group")
        for pump in pumps:
            pump.stop()
        for node in nodes:
            node.stop()
        return float(seconds)

    def many(self) -> None:
        bare: list[float] = []
        ours: list[float] = []
        for _ in range(LONG_ROUNDS):
            for runs, rejoin in (bare, self.bare_rejoin), (ours, self.our_rejoin):
                self.lab.restart_sm()
                runs.append(rejoin())
        print(f"{MANY} groups on each of {len(self.lab.nodes)} nodes all carry traffic again, in "
              f"{median(ours) / median(bare):.2f} x the time of bare rdma_cm's re-join: "
              f"{spread(ours)} s against {spread(bare)} s")


if __name__ == "__main__":
    run_parts(Bench(), ["quiet", "noting", "busy", "loss", "many"])
