"""Drives the lab from inside its guest, and asks witnesses that are not the product."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MCASTD_BUILD", ROOT / "build")).resolve()
MCASTD, MCASTCTL = str(BUILD / "mcastd"), str(BUILD / "mcastctl")
BARE, PUMP = str(BUILD / "tools/bare"), str(BUILD / "tools/pump")
CARRY, CHATTER, STRANGER = (str(BUILD / "tools" / tool)
                            for tool in ("carry", "chatter", "stranger"))
RELEASED_MCASTD = str(BUILD / "released/build/mcastd")
NOBODY = ["setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]
DEFAULT_PARTITION = "Default=0x7fff, ipoib : ALL=full;"
ODD_SM = Path("/run/odd-sm")
REQUESTS = Path("/proc/softib-requests")
BROADCAST = "ff12:401b:ffff::ffff:ffff"

# What IPoIB joins by itself: broadcast, all hosts, routers, MLD and solicited-node groups.
IPOIB_OWN = re.compile(r"ff12:[46]01b:\w+::(ffff:ffff|1|2|16|1:ff\w\w:\w+)")

KERNEL_TROUBLE = re.compile(r"WARNING:|BUG:|Oops|Call Trace:|blocked for more than")

T = TypeVar("T")
Json = dict[str, Any]


def wait_for(condition: Callable[[], T], what: str = "", timeout: float = 60) -> T:
    """Returns the first true result. A failed assertion counts as false until time runs out."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            if result := condition():
                return result
        except AssertionError:
            if late:
                raise
        assert not late, f"gave up waiting for {what or condition}"
        time.sleep(0.05)


def run(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    options.setdefault("timeout", 120)
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          **options)
    assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done


def parse_records(text: str) -> Iterator[dict[str, str]]:
    for record in text.split("dump:")[1:]:
        yield dict(re.findall(r"(\w+)\.\.+(.*)", record))


def check_kernel_log() -> None:
    """Each complaint fails one test: the lines that have been checked are kept aside."""
    text = run("dmesg", "--read-clear").stdout
    with open(Path(os.environ["LAB_OUT"], "dmesg.log"), "a") as log:
        log.write(text)
    assert not KERNEL_TROUBLE.search(text), f"the kernel complained:\n{text}"


def can_reload(pid: int) -> bool:
    """SIGHUP kills an OpenSM that has not yet set up its handler."""
    status = Path(f"/proc/{pid}/status").read_text()
    caught = int(status.split("SigCgt:")[1].split()[0], 16)
    return "opensm" in status and bool(caught >> (signal.SIGHUP - 1) & 1)


@dataclass(frozen=True)
class Counters:
    joins: int
    leaves: int
    others: int

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(self.joins - earlier.joins, self.leaves - earlier.leaves,
                        self.others - earlier.others)

    @property
    def total(self) -> int:
        return self.joins + self.leaves + self.others


class Program:
    """A process in the background, with its output in a file."""

    def __init__(self, command: Iterable[object], log: Path, **options: Any):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen([str(word) for word in command], stdout=output,
                                            stderr=subprocess.STDOUT, **options)

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for_output(self, text: str, count: int = 1, timeout: float = 60) -> None:
        def has_printed() -> bool:
            ended = self.process.poll() is not None
            if self.output.count(text) >= count:
                return True
            if ended:
                raise RuntimeError(f"{self.process.args!r} ended with: {self.output}")
            return False
        wait_for(has_printed, f"'{text}' from {self.process.args!r}", timeout)

    def stop(self, how: int = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(120)


class Node:
    def __init__(self, lab: "Lab", number: int):
        self.lab, self.number = lab, number
        self.folder = Path(f"/run/lab/node{number}")
        self.config = Path(f"/run/lab/node{number}.conf")
        self.socket = str(self.folder / "mcastd.sock")
        self.daemon: Program | None = None
        self.program = MCASTD

    def gid(self, port: int = 1) -> str:
        return f"fe80::14:500:0:{self.number + 1:x}{port:02x}"

    def run(self, *command: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return run("on", self.number, *command, **options)

    def spawn(self, *command: object, **options: Any) -> Program:
        return self.lab.spawn("on", self.number, *command, **options)

    def ip(self, *commands: str) -> None:
        run("ip", "-n", f"node{self.number}", "-batch", "-", input="\n".join(commands) + "\n")

    def add_child(self, pkey: int) -> str:
        name = f"ib0.{pkey:04x}"
        self.ip(f"link add link ib0 name {name} type ipoib pkey {pkey:#x}", f"link set {name} up")
        self.lab.undo(lambda: self.run("ip", "link", "delete", name, check=False))
        return name

    def hold(self, *groups: str, space: str = "udp", interface: str = "ib0",
             rejoin: bool = False, window: int = 0) -> Program:
        """Another program, which joins through rdma_cm. Given a window, it prints no MGIDs."""
        program = self.spawn(BARE, *["-r"] * rejoin, f"-w{window}" if window else "-v", interface,
                             space, *groups)
        program.wait_for_output("joined")
        return program

    # The product.

    def start(self, config: str | None = "", prefix: Iterable[object] = (),
              program: str = MCASTD) -> "Node":
        if config is not None:
            self.config.write_text(config)
        self.program = program
        self.daemon = self.spawn(*prefix, program, "-c", self.config)
        self.daemon.wait_for_output("is ready")
        return self

    def stop(self, how: int = signal.SIGTERM) -> None:
        assert self.daemon
        daemon, self.daemon = self.daemon, None
        assert daemon.stop(how) == (-how if how == signal.SIGKILL else 0), daemon.output

    @property
    def pid(self) -> int:
        assert self.daemon
        return self.daemon.process.pid

    @property
    def log(self) -> str:
        assert self.daemon
        return self.daemon.output

    def ctl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return run(MCASTCTL, "--socket", self.socket, *arguments, **options)

    def json(self, *arguments: object, status: int = 0) -> Any:
        done = self.ctl("--json", *arguments, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def join(self, *arguments: object) -> Any:
        return self.json("join", "--timeout", 60, *arguments)["groups"][0]

    def call(self, method: str, **parameters: object) -> Any:
        """Straight over the socket, which is much quicker than starting a program here."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.socket)
            call = {"method": method if "." in method else f"io.mcastd.{method}",
                    "parameters": parameters}
            connection.sendall(json.dumps(call).encode() + b"\0")
            connection.shutdown(socket.SHUT_WR)
            reply = json.loads(connection.makefile("rb").read()[:-1])
        assert "error" not in reply, reply
        return reply["parameters"]

    def groups(self) -> Any:
        return self.call("List")["groups"]

    def protected(self) -> dict[str, Json]:
        if self.program == RELEASED_MCASTD:
            return {}
        return {group["mgid"]: group for group in self.call("List", protected=True)["groups"]}

    def wait_for_protection(self, mgid: str, *states: str) -> Json:
        def is_reached() -> Json:
            groups = [group for group in self.call("List", protected=True)["groups"]
                      if group["mgid"] == mgid]
            assert groups and all(group["protection"] in states for group in groups), groups
            return dict(groups[0])
        return wait_for(is_reached)

    def metric(self, name: str, **labels: str) -> float:
        metric = next(m for m in self.call("Metrics")["metrics"] if m["name"] == f"mcastd_{name}")
        return float(sum(sample["value"] for sample in metric["samples"]
                         if labels.items() <= sample["labels"].items()))

    def wait_until_all(self, timeout: float = 60, **fields: object) -> Any:
        """Until the daemon has groups, and each has these fields. Returns them."""
        def all_match() -> Any:
            groups = self.groups()
            for group in groups:
                assert fields.items() <= group.items(), f"{group} lacks {fields}"
            return groups
        return wait_for(all_match, "any group", timeout)

    def wait_for_rejoins(self, count: float) -> None:
        wait_for(lambda: self.metric("rejoins_total") >= count
                 and self.metric("groups") == self.metric("groups", state="joined"), "re-joins")

    # Witnesses.

    def members(self, port: int = 1, ask: "Node | None" = None) -> dict[str, dict[str, str]]:
        """The SA's records of this port, by MGID."""
        text = (ask or self).run("saquery", "-t", 5000, "--smkey", 1, "--gid", self.gid(port),
                                 "MCMR").stdout
        return {record["MGID"]: record for record in parse_records(text)}

    def at_sa(self, port: int = 1, ask: "Node | None" = None) -> dict[str, str]:
        """MGID to MLID, for the groups that IPoIB has not joined for itself."""
        return {mgid: record["mlid"] for mgid, record in self.members(port, ask).items()
                if not IPOIB_OWN.fullmatch(mgid)}

    def wait_until_sa_agrees(self, port: int = 1, timeout: float = 60) -> None:
        """Until every group is joined, and the SA lists this port for just those, and as such.

        What the daemon has brought back for programs does not count."""
        def agrees() -> bool:
            groups = self.groups()
            bearers = {group["carrier"] or group["mgid"] for group in self.protected().values()
                       if group["protection"] in ("restored", "carried")}
            bearers -= {group["mgid"] for group in groups}
            assert [group for group in groups if group["state"] != "joined"] == []
            assert {mgid: (record["mlid"], record["JoinState"])
                    for mgid, record in self.members(port).items()
                    if not IPOIB_OWN.fullmatch(mgid) and mgid not in bearers} == {
                g["mgid"]: (g["mlid"], "0x8" if g["sendOnly"] else "0x1") for g in groups}
            return True
        wait_for(agrees, timeout=timeout)

    def requests(self, port: int = 1) -> dict[str, Counters]:
        """What the port has sent in this test, by MGID, but for IPoIB's own joins and leaves."""
        rows = re.findall(rf"^sib{self.number} {port} (\S+) (\d+) (\d+) (\d+)",
                          REQUESTS.read_text(), re.MULTILINE)
        counted = {mgid: Counters(0, 0, int(others)) if IPOIB_OWN.fullmatch(mgid)
                   else Counters(int(joins), int(leaves), int(others))
                   for mgid, joins, leaves, others in rows}
        return {mgid: counters for mgid, counters in counted.items() if counters.total}

    def counters(self, port: int = 1) -> Counters:
        rows = self.requests(port).values()
        return Counters(sum(row.joins for row in rows), sum(row.leaves for row in rows),
                        sum(row.others for row in rows))

    def pkeys(self) -> list[str]:
        table = self.run("sh", "-c", "cd /sys/class/infiniband/*/ports/1/pkeys && cat 0 1 2 3")
        return [pkey for pkey in table.stdout.split() if int(pkey, 16) & 0x7fff]


def findings(node: Node, level: str, status: int = 0) -> dict[str, str]:
    return {finding["code"]: finding["detail"]
            for finding in node.json("doctor", status=status)["findings"]
            if finding["level"] == level}


def advice(detail: str, start: str) -> str:
    """The text that a message says to write, which is what it has in quotes."""
    found, = (text for text in re.findall(r"(?<!\w)'([^']+)'", detail) if text.startswith(start))
    return str(found)


class Outside(Node):
    """The guest outside the nodes' namespaces, where Soft-RoCE runs."""

    def __init__(self, lab: "Lab"):
        super().__init__(lab, -1)
        self.folder = Path("/run/mcastd")
        self.socket = str(self.folder / "mcastd.sock")

    def run(self, *command: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return run(*command, **options)

    def spawn(self, *command: object, **options: Any) -> Program:
        return self.lab.spawn(*command, **options)


class Lab:
    """The fabric. What a test changes through it is put back by close."""

    def __init__(self) -> None:
        self.nodes = [Node(self, number) for number in range(int(os.environ["LAB_NODES"]))]
        self.outside = Outside(self)
        self.programs: list[Program] = []
        self.undo_steps: list[Callable[[], object]] = []
        self.needs_new_sm = False
        self.sm_environment: dict[str, str] | None = None
        self.logs = Path("/run/lab/logs")
        self.logs.mkdir(exist_ok=True)
        self.forget_requests()

    def __getitem__(self, number: int) -> Node:
        return self.nodes[number]

    def undo(self, step: Callable[[], object]) -> None:
        self.undo_steps.append(step)

    def spawn(self, *command: object, **options: Any) -> Program:
        self.programs.append(Program(command, self.logs / str(len(self.programs)), **options))
        return self.programs[-1]

    def fabric(self, *arguments: object, **options: Any) -> None:
        # No pipes: an SM that this starts would keep them open.
        subprocess.run(["fabric", *map(str, arguments)], check=True, text=True, **options)

    def link(self, verb: str, node: int, port: int = 1, value: int = 0) -> None:
        """down, up, loss, mtu or width."""
        Path("/proc/softib").write_text(f"{verb} {node} {port} {value}")
        normal = {"down": ("up", 0), "loss": ("loss", 0), "mtu": ("mtu", 4096),
                  "width": ("width", 4)}.get(verb)
        if normal and normal != (verb, value):
            self.needs_new_sm = True
            remedy = f"{normal[0]} {node} {port} {normal[1]}"
            self.undo(lambda: Path("/proc/softib").write_text(remedy))

    def partitions(self, *lines: str) -> None:
        self.needs_new_sm = True
        for pid_file in Path("/run/lab").glob("sm*/pid"):
            wait_for(lambda: can_reload(int(pid_file.read_text())), "the SM to start")
        self.fabric("partitions", input="\n".join(lines) + "\n")

    def sm_options(self, *lines: str) -> list[str]:
        path = Path("/run/lab/opensm.conf")
        path.write_text("\n".join(lines) + "\n")
        return ["-F", str(path)]

    def sm(self, verb: str, node: int = 0, *options: object) -> None:
        """start, stop, restart, pause or resume."""
        self.needs_new_sm |= verb != "restart" or bool(options)
        self.fabric(f"sm-{verb}", node, *options, env=self.sm_environment)

    def imitate(self, **switches: object) -> None:
        """Restarts the SM as one with other ways: see tests/tools/odd-sm.c."""
        ODD_SM.mkdir(exist_ok=True)
        for file in ODD_SM.iterdir():
            file.unlink()
        for name, value in switches.items():
            (ODD_SM / name).write_text(f"{value}\n")
        self.sm_environment = os.environ | {"LD_PRELOAD": str(BUILD / "tools/odd-sm.so")}
        self.needs_new_sm = True
        self.restart_sm()

    def stall_at_set(self) -> None:
        """After imitate(): the SA answers a daemon's Gets, and stands still at its next Set."""
        (ODD_SM / "stall").touch()
        self.undo(self.end_stall)

    def end_stall(self) -> None:
        (ODD_SM / "stall").unlink(missing_ok=True)

    def wait_for_ipoib(self) -> None:
        """Until every node's IPoIB is in the broadcast group."""
        def all_are_back() -> bool:
            text = self[0].run("saquery", "-t", 1000 if self.sm_environment else 200, "--smkey", 1,
                               "--mgid", BROADCAST, "MCMR").stdout
            return {node.gid() for node in self.nodes} <= {
                record["PortGid"] for record in parse_records(text)}
        wait_for(all_are_back)

    def restart_sm(self, *options: object) -> None:
        self.sm("restart", 0, *options)
        self.wait_for_ipoib()

    def start_standby(self) -> None:
        """Restarts the SM with a priority, and adds one on node 3 that takes over in seconds."""
        self.restart_sm("-p", 5)
        self.sm("start", 3, "-p", 1,
                *self.sm_options("sminfo_polling_timeout 500", "polling_retry_number 2"))
        wait_for(lambda: "STANDBY" in self[3].run("sminfo", "-D", 0, check=False).stdout)

    @contextmanager
    def clear_of_ipoib(self) -> Iterator[None]:
        """Groups made meanwhile get MLIDs above those that IPoIB may take after a restart."""
        filler = self[0].hold("239.8.0.0+16", window=16)
        yield
        filler.stop()
        wait_for(lambda: not any(":4001:ffff::f08:" in mgid for mgid in self.groups_at_sa()))

    def groups_at_sa(self) -> dict[str, int]:
        text = self[0].run("saquery", "-t", 5000, "-g").stdout
        return {record["MGID"]: int(record["Mlid"], 16) for record in parse_records(text)}

    def services(self) -> list[dict[str, str]]:
        return list(parse_records(self[0].run("saquery", "-S").stdout))

    def forget_requests(self) -> None:
        REQUESTS.write_text("\n")

    def table_writes(self) -> int:
        return int(Path("/proc/softib").read_text().split()[-1])

    def close(self) -> None:
        daemons = [node.daemon for node in (*self.nodes, self.outside) if node.daemon]
        for daemon in daemons:
            daemon.process.terminate()
        for program in self.programs:
            if program not in daemons:
                program.stop()
        statuses = [daemon.stop(signal.SIGTERM) for daemon in daemons]
        for node in self.nodes:
            for file in node.folder.iterdir():
                file.unlink()
        for step in reversed(self.undo_steps):
            step()
        if self.needs_new_sm:
            running = {int(file.parent.name[2:]) for file in Path("/run/lab").glob("sm*/pid")}
            for number in running - {0}:
                self.fabric("sm-stop", number)
            Path("/run/lab/partitions.conf").write_text(DEFAULT_PARTITION + "\n")
            self.fabric("sm-restart" if 0 in running else "sm-start", 0)
            self.wait_for_ipoib()
        assert statuses == [0] * len(daemons), [daemon.output for daemon in daemons]
        assert [program.output for program in self.programs
                if "please report this bug" in program.output] == []


class Stream:
    """A sender and a receiver that join once and never again."""

    def __init__(self, sender: Node, receiver: Node, group: str, interface: str = "ib0",
                 options: Iterable[object] = (), send_only: bool = False):
        """The group :: has the SA assign one, which the sender then joins by value."""
        self.nodes = sender, receiver
        self.receiver = receiver.spawn(PUMP, *options, "receive", group, interface)
        self.receiver.wait_for_output("joined")
        self.mgid, self.mlid = self.receiver.output.split()[1:3]
        self.sender = sender.spawn(PUMP, *options, *["-o"] * send_only, "send",
                                   self.mgid if group == "::" else group, interface)
        self.sender.wait_for_output("joined")

    def datagrams(self, since: float = 0) -> list[tuple[float, int]]:
        """When each arrived, and its number."""
        found = []
        for line in reversed(self.receiver.output.split("\n")[1:-1]):
            arrival, number = line.split()
            if float(arrival) < since:
                break
            found.append((float(arrival), int(number)))
        return found[::-1]

    def arrivals(self, since: float = 0) -> list[float]:
        return [arrival for arrival, _ in self.datagrams(since)]

    def wait_for_protection(self, *states: str) -> None:
        for node in self.nodes:
            node.wait_for_protection(self.mgid, *states)

    def stop(self) -> None:
        self.sender.stop()
        self.receiver.stop()

    def wait_for_traffic(self, datagrams: int = 25) -> None:
        since = time.monotonic()
        wait_for(lambda: len(self.arrivals(since)) >= datagrams, "traffic", 20)

    def wait_for_silence(self, seconds: float = 2) -> None:
        wait_for(lambda: not self.arrivals(time.monotonic() - seconds), "silence", 20)

    def longest_gap(self) -> float:
        arrivals = self.arrivals()
        return max(later - earlier for earlier, later in zip(arrivals, arrivals[1:]))
