"""Stock multicast programs, as pairs that stand still from their join until they are checked."""

import re
import signal
from ipaddress import IPv6Address

from harness import Node, Program, wait_for


def resume(*programs: Program) -> None:
    for program in programs:
        program.process.send_signal(signal.SIGCONT)


class Mckey:
    """The sender waits 3 s after its join, sends 20 datagrams and exits."""

    def __init__(self, sender: Node, receiver: Node, group: str):
        self.receiver = self.start(receiver, group)
        self.sender = self.start(sender, group, "-s")
        self.mgid = re.findall(r"joined dgid: (\S+)", self.receiver.output)[0]

    @staticmethod
    def start(node: Node, group: str, *options: str) -> Program:
        program = node.spawn("stdbuf", "-oL", "mckey", *options, "-m", group, "-C", 20, "-b",
                             f"192.0.2.{node.number + 1}")
        program.wait_for_output("joined dgid")
        program.process.send_signal(signal.SIGSTOP)
        assert "initiating" not in program.output
        return program

    def check_all_arrive(self) -> None:
        resume(self.receiver, self.sender)
        self.receiver.wait_for_output("data transfers complete")

    def check_none_arrives(self) -> None:
        resume(self.receiver)
        self.receiver.wait_for_output("receiving")  # its 3 s may not have begun when it was stopped
        resume(self.sender)
        self.sender.wait_for_output("test complete")
        assert "data transfers complete" not in self.receiver.output
        self.receiver.stop()


class Perftest:
    """ib_send_bw -g joins through umad, with a Q_Key of its own, and reports once a second."""

    def __init__(self, sender: Node, receiver: Node):
        command = "stdbuf -oL ib_send_bw -g -c UD -I 0 -s 64 -F --run_infinitely -D 1".split()
        self.receiver = receiver.spawn(*command)
        wait_for(lambda: ":18515" in receiver.run("ss", "-ltn").stdout)
        self.sender = sender.spawn(*command, f"192.0.2.{receiver.number + 1}")
        wait_for(lambda: any(self.reports()), "perftest's traffic")
        for program in self.sender, self.receiver:
            program.process.send_signal(signal.SIGSTOP)
        decimal = re.findall(r"MGID: (\S+)", self.receiver.output)[0]
        self.mgid = str(IPv6Address(bytes(map(int, decimal.split(":")))))

    def reports(self) -> list[int]:
        return [int(count) for count in re.findall(r"^ 64 +(\d+)", self.receiver.output, re.M)]

    def count_in_next_second(self) -> int:
        """The first reports may still count what arrived before it stood still."""
        before = len(self.reports())
        resume(self.receiver, self.sender)
        wait_for(lambda: len(self.reports()) >= before + 3, "perftest's report")
        self.sender.stop()
        self.receiver.stop()
        return self.reports()[before + 2]

    def wait_for_traffic(self) -> None:
        assert self.count_in_next_second() > 0

    def check_silence(self) -> None:
        assert self.count_in_next_second() == 0
