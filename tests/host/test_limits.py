"""Clients that ask too much, say nothing or never read."""

import contextlib
import re
import resource
import select
import threading

import pytest
from programs import encode, needs_root, wait_until

USER, OTHER_USER, THIRD_USER = 60001, 60002, 60003
EMPTY = {"parameters": {"groups": []}}

needs_descriptors = pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096,
                                       reason="the daemon takes fewer connections")


def refusal(client):
    reason = client.receive()["parameters"]["reason"]
    assert client.receive() is None
    return reason


def padded(size):
    return encode("List").rjust(size + 1)


def fill(client, data):
    """Sends until the daemon stops reading."""
    client.socket.settimeout(0.2)
    with contextlib.suppress(TimeoutError, BrokenPipeError, ConnectionResetError):
        for _ in range(2000):
            client.socket.sendall(data)
        pytest.fail("the daemon reads without bound")


@pytest.mark.parametrize("uid, size", [(None, 1 << 20),
                                       pytest.param(USER, 32 << 10, marks=needs_root)])
def test_the_size_of_a_request(node, uid, size):
    assert node.connect(uid).send(padded(size)).receive() == EMPTY
    assert refusal(node.connect(uid).send(padded(size + 1))) == "request-too-large"
    assert refusal(node.connect(uid).send(b" " * (64 << 20))) == "request-too-large"
    assert node.peak_megabytes() < 16


@pytest.mark.parametrize("value", [b"[" * 7 + b"]" * 7, b"[" * 99999, b"[" + b"{}," * 99999],
                         ids=["nested", "unclosed", "many"])
def test_nesting_and_the_number_of_values(node, value):
    call = b'{"method": "io.mcastd.List", "parameters": {"groups": %s}}\0' % value
    assert refusal(node.connect().send(call)) == "request-too-large"
    assert node.peak_megabytes() < 16


def test_16000_addresses_fit_in_one_request(node):
    groups = [f"ff15:1111:2222:3333:4444:5555:6666:{0x1000 + i:x}" for i in range(16000)]
    assert node.ask("list", *groups) == {"groups": []}


def test_the_number_of_groups(node):
    assert node.refusal("join", *(f"239.{i}.0.0/19" for i in range(9))) == "too-many-groups"
    assert node.holds() == {}


@needs_root
def test_the_client_shows_why_a_large_request_was_refused(node):
    assert node.refusal("list", *["239.0.0.1"] * 50000, user="nobody") == "request-too-large"


@needs_root
@needs_descriptors
def test_connections_of_users_never_lock_out_others_or_root(node):
    before = node.descriptors()
    crowd = [node.connect(USER).send(b" " * 32000) for _ in range(512)]
    assert refusal(node.connect(USER)) == "too-many-connections"
    assert node.ask("list", user="nobody") == {"groups": []}
    crowd += [node.connect(OTHER_USER).send(b" " * 32000) for _ in range(512)]
    for user in range(THIRD_USER, THIRD_USER + 20):
        crowd += [node.connect(user) for _ in range(4)]
        assert crowd[-1].call("List") == EMPTY
        assert refusal(node.connect(user)) == "too-many-connections"
    assert node.join("239.0.0.1")
    assert node.peak_megabytes() < 64
    for client in crowd:
        client.close()
    wait_until(lambda: node.descriptors() <= before + 1)
    assert "error" not in node.connect(THIRD_USER).call("List")


@needs_descriptors
@pytest.mark.parametrize("uid", [None, pytest.param(USER, marks=needs_root)])
def test_256_ranks_at_once(node, uid):
    ranks = [node.connect(uid) for _ in range(256)]
    for rank in ranks:
        rank.send(encode("Alloc", {"job": "j", "noWait": True}))
    assert len({rank.receive()["parameters"]["groups"][0]["group"] for rank in ranks}) == 1


def test_running_out_of_descriptors_only_delays_clients(node):
    limits = resource.prlimit(node.daemon.pid, resource.RLIMIT_NOFILE)
    served = node.connect()
    assert served.call("List") == EMPTY
    resource.prlimit(node.daemon.pid, resource.RLIMIT_NOFILE, (node.descriptors(), limits[1]))
    waiting = [node.connect().send(encode("List")) for _ in range(10)]
    assert served.call("List") == EMPTY
    resource.prlimit(node.daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert [client.receive() for client in waiting] == [EMPTY] * 10


def test_clients_that_are_silent_or_never_read_stall_nobody(node):
    node.join("239.0.0.0/20")
    node.connect()
    node.connect().send(encode("List")[:10])
    for more in [False, True] * 25:
        node.connect().send(encode("List", more=more))
    fill(node.connect(), encode("List") * 1000)
    fill(node.connect().send(encode("Watch", more=True)), b"x" * 50000)
    assert node.ask("leave", "239.0.0.0/20")["dropped"] == 4096
    assert node.peak_megabytes() < 16


def test_a_flood_of_calls_stalls_nobody(node):
    flooder, started, done = node.connect(), threading.Event(), threading.Event()

    def flood():
        while not done.is_set():
            flooder.socket.sendall(encode("List", oneway=True) * 5000)
            started.set()

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        started.wait()
        assert node.join("239.0.0.1") and thread.is_alive()
    finally:
        done.set()
        thread.join()
    assert node.peak_megabytes() < 16


def test_a_watcher_that_never_reads_is_dropped_and_told(node):
    watcher = node.connect().send(encode("Watch", more=True))
    assert watcher.receive()["continues"]
    client = node.connect()
    for turn in range(12):
        groups = [f"239.{turn}.0.0/19"]
        client.send(encode("Join", {"groups": groups, "noWait": True}, oneway=True))
        assert client.call("Leave", groups=groups)["parameters"]["dropped"] == 8192
        node.read_log()
    assert node.peak_megabytes() < 24
    while (reply := watcher.receive()).get("continues"):
        pass
    assert (reply["error"], reply["parameters"]["reason"]) == (
        "io.mcastd.Failed", "watcher-too-slow")


def test_a_flood_of_changes_is_bounded_in_the_log(node):
    client = node.connect()
    for turn in range(1000):
        terms = {"groups": ["239.0.0.1"], "interface": f"absent{turn % 40}"}
        client.call("Join", noWait=True, **terms)
        client.call("Leave", **terms)
        node.read_log()
    node.configure("[group a]\naddress = 239.0.0.9\n")
    node.ask("reload")
    node.wait_for_log("239.0.0.9 waiting")
    node.stop()
    left_out = sum(map(int, re.findall(r"(\d+) lines about users' groups left out", node.log)))
    assert left_out > node.log.count("\n")


def test_a_watcher_that_never_reads_cannot_keep_thousands_of_interfaces(node):
    node.join("239.1.0.0/20")
    watcher, client = node.connect().send(encode("Watch", more=True)), node.connect()
    before = node.peak_megabytes()
    for number in range(5000):
        terms = {"groups": ["239.0.0.1"], "interface": f"absent{number}"}
        client.send(encode("Join", {"noWait": True, **terms}, oneway=True))
        assert client.call("Leave", **terms)["parameters"]["dropped"] == 1
    assert node.peak_megabytes() < before + 5
    while (reply := watcher.receive()).get("continues"):
        pass
    assert reply["parameters"]["reason"] == "watcher-too-slow"


@needs_root
@needs_descriptors
def test_a_user_with_many_connections_gets_no_more_turns_than_one_with_one(node):
    node.join("239.0.0.0/20")
    crowd = [node.connect(USER) for _ in range(200)]
    for client in crowd:
        client.send(encode("List", oneway=True) + encode("Ports"))
    assert len(node.connect(OTHER_USER).call("List")["parameters"]["groups"]) == 4096
    assert select.select([client.socket for client in crowd], [], [], 0)[0] == []


@needs_root
def test_the_quota_refuses_before_the_rest_of_a_request_is_looked_at(node):
    node.configure("max-groups-per-user = 2\n")
    node.ask("reload")
    groups = [f"mgid:ff12:401b:{0x8001 + number:x}::1" for number in range(4)]
    contradictory = [groups[0], "mgid:ff12:401b:8001::2", "mgid:ff12:401b:8001::3", groups[1]]
    for asked, pkey in (groups, None), (contradictory, "0x8001"):
        reply = node.connect(USER).call("Join", groups=asked, pkey=pkey, noWait=True)["parameters"]
        assert reply["reason"] == "quota-exceeded" and "asks for 4" in reply["detail"]
    assert node.holds() == {}


def test_each_of_20000_partitions_has_its_group(idle):
    idle.configure("".join(f"[group g{pkey}]\naddress = 239.0.0.1\npkey = {pkey:#x}\n"
                           for pkey in range(1, 20001)))
    groups = idle.start().connect().call("List")["parameters"]["groups"]
    assert len({group["pkey"] for group in groups}) == 20000
