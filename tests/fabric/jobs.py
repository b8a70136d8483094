"""What the tests of derived and of assigned groups share."""

import re
from typing import Any

from harness import Lab, Node


def alloc(node: Node, *arguments: object) -> Any:
    return node.json("alloc", "--timeout", 60, *arguments)


def pass_traffic(lab: Lab, group: str) -> str:
    """mckey wants to bind to an address of the group's family."""
    def mckey(number: int) -> tuple[str, ...]:
        lab[number].ip(f"address add 2001:db8::{number}/64 dev ib0 nodad")
        lab.undo(lambda: lab[number].ip(f"address del 2001:db8::{number}/64 dev ib0"))
        return "mckey", "-m", group, "-b", f"2001:db8::{number}"

    receiver = lab[1].spawn("stdbuf", "-oL", *mckey(1))
    receiver.wait_for_output("receiving data transfers")
    lab[2].run(*mckey(2), "-s")
    receiver.wait_for_output("data transfers complete")
    return str(re.findall(r"joined dgid: (\S+)", receiver.output)[0])
