import ipaddress
import json
import random
import re
import sys

from harness import DEFAULT_PARTITION, MCASTCTL, Counters, run, wait_for

SOCKET_RECEIVER = """
import socket
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.bind(("", 5000))
s.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
             socket.inet_aton("239.1.2.3") + socket.inet_aton("192.0.2.2"))
print("ready", flush=True)
while True:
    print(s.recv(100).decode(), flush=True)
"""


def test_the_sa_lists_the_port_until_the_last_hold_goes(lab):
    node = lab[1].start("[group kept]\naddress = 239.1.2.3\n")
    written = ["239.1.2.0/30", "ff05::1:3", "FF12:401B:FFFF:0000:0000:0000:0F01:0209",
               "mgid:ff12:1234::1"]
    node.join(*written)
    node.join("239.1.2.3", "--space", "udp", "--send-only")
    assert set(node.at_sa()) == {
        *(f"ff12:401b:ffff::f01:20{last}" for last in "01239"),
        "ff12:601b:ffff::1:3", "ff12:1234::1", "ff12:4001:ffff::f01:203"}
    node.wait_until_sa_agrees()

    assert "Other holds remain on 1 group" in node.ctl("leave", *written).stdout
    wait_for(lambda: set(node.at_sa()) == {"ff12:401b:ffff::f01:203"})
    node.stop()
    assert node.at_sa() == {}


def test_a_group_shows_what_the_sa_has(node):
    group = node.join("239.1.2.3")
    record = node.members()["ff12:401b:ffff::f01:203"]
    assert group.items() >= {
        "group": "239.1.2.3", "interface": "ib0", "space": "ipoib", "state": "joined",
        "reason": None, "detail": None, "mgid": record["MGID"], "mlid": record["mlid"],
        "pkey": record["pkey"], "qkey": "0x00000b1b", "sl": 0, "mtu": 2048, "rate": 10,
        "membership": "full", "sendOnly": False, "generation": 1, "holds": ["user:0"]}.items()
    title, row = node.ctl().stdout.splitlines()
    assert row[title.index("MLID"):].startswith(record["mlid"])


def test_two_spellings_are_one_membership(node):
    node.join("239.1.2.3")
    before = node.counters()
    node.join("0xff12401bffff0000 : 0x000000000f010203")
    node.join("239.1.2.3", "--pkey", "0x7fff")
    assert [group["holds"] for group in node.groups()] == [["user:0"]]
    assert (node.counters() - before).total == 0
    assert node.json("leave", "ff12:401b:ffff::f01:203") == {"dropped": 1, "groups": []}
    assert node.json("leave", "239.1.2.3") == {"dropped": 0, "groups": []}


def test_a_membership_is_send_only_while_all_its_holds_are(lab):
    node = lab[1].start("[group sender]\naddress = 239.1.2.3\nsend-only = yes\n")
    first, = node.wait_until_all(state="joined", sendOnly=True)
    assert node.members()[first["mgid"]]["JoinState"] == "0x8"
    assert not node.join("239.1.2.3")["sendOnly"]
    node.wait_until_sa_agrees()
    lab.forget_requests()
    node.ctl("leave", "239.1.2.3")
    node.wait_until_all(state="joined", sendOnly=True, mlid=first["mlid"], generation=1)
    assert node.requests()[first["mgid"]] == Counters(2, 1, 0)  # the gap that the manual states
    node.wait_until_sa_agrees()
    node.stop()
    assert first["mgid"] not in lab.groups_at_sa()


def test_map_agrees_with_the_kernel(lab):
    seeded = random.Random(2)
    groups = [str(ipaddress.IPv4Address(0xe << 28 | seeded.getrandbits(28))) for _ in range(6)]
    groups += [str(ipaddress.IPv6Address(0xff05 << 112 | seeded.getrandbits(112)))
               for _ in range(6)]
    lab.partitions(DEFAULT_PARTITION, "p=0x10, ipoib : ALL=full;")
    node = lab[1]
    child = node.add_child(0x8010)
    lab.fabric("wait", 1, child)

    for interface, pkey in ("ib0", "0xffff"), (child, "0x10"):
        for space in "ipoib", "udp":
            holder = node.hold(*groups, space=space, interface=interface)
            by_rdma_cm = dict(re.findall(r"(\d+) (ff\S+)", holder.output))
            ours = [run(MCASTCTL, "map", group, "--pkey", pkey, "--space", space).stdout.strip()
                    for group in groups]
            assert ours == [by_rdma_cm[str(i)] for i in range(len(groups))]
            if space == "ipoib":
                node.ip(*(f"address add {group} dev {interface} autojoin" for group in groups))
                links = node.run("ip", "maddr", "show", "dev", interface).stdout.replace(":", "")
                node.ip(*(f"address del {group} dev {interface} autojoin" for group in groups))
                assert all(ipaddress.IPv6Address(mgid).packed.hex() in links for mgid in ours)


def test_leaving_does_not_disturb_an_ip_socket(lab, node):
    receiver = node.spawn(sys.executable, "-c", SOCKET_RECEIVER)
    receiver.wait_for_output("ready")
    wait_for(lambda: "ff12:401b:ffff::f01:203" in node.at_sa())
    before = node.counters()
    node.join("239.1.2.3")
    node.ctl("leave", "239.1.2.3")
    node.stop()
    assert (node.counters() - before).leaves == 0

    lab[2].ip("route add 239.1.2.3 dev ib0")
    lab.undo(lambda: lab[2].ip("route del 239.1.2.3 dev ib0"))
    wait_for(lambda: lab[2].run("bash", "-c", "echo after >/dev/udp/239.1.2.3/5000")
             and "after" in receiver.output)


def test_leaving_does_not_disturb_mckey(lab, node):
    node.join("239.1.2.3", "--space", "udp")
    receiver = node.spawn("stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-b", "192.0.2.2")
    receiver.wait_for_output("receiving data transfers")
    node.ctl("leave", "239.1.2.3")
    assert "ff12:4001:ffff::f01:203" in node.at_sa()
    lab[2].run("mckey", "-s", "-m", "239.1.2.3", "-b", "192.0.2.3")
    receiver.wait_for_output("data transfers complete")


def test_a_reload_touches_only_what_changed(lab):
    def config(last):
        return "".join(f"[group g{i}]\naddress = 239.2.0.{i}\n" for i in [*range(99), last])

    node = lab[1].start(config(99))
    node.wait_until_sa_agrees()
    lab.forget_requests()
    node.config.write_text(config(200).replace("address", "adress", 1))
    failed = node.ctl("reload", check=False)
    assert failed.returncode == 1 and f"{node.config}:2: unknown key 'adress'" in failed.stderr
    assert len(node.groups()) == 100 and node.requests() == {}

    node.config.write_text(config(200))
    node.ctl("reload")
    node.wait_until_all(state="joined")
    wait_for(lambda: node.counters().leaves)
    assert node.requests() == {"ff12:401b:ffff::f02:c8": Counters(2, 0, 1),  # a Get, a Set, a join
                               "::": Counters(0, 0, 2),  # the fabric's size, and the chosen MLID
                               "ff12:401b:ffff::f02:63": Counters(0, 1, 0)}
    node.wait_until_sa_agrees()
    assert "ff12:401b:ffff::f02:c8" in node.at_sa()


def test_watch_gives_the_present_and_then_each_change(lab, node):
    node.join("239.1.2.3")
    watch = node.spawn(MCASTCTL, "--json", "watch")
    text = node.spawn(MCASTCTL, "watch")
    watch.wait_for_output("joined")
    text.wait_for_output("joined")
    lab.restart_sm()
    text.wait_for_output("rejoins=1 mlid-kept=yes outage=")
    node.ctl("leave", "239.1.2.3")
    watch.wait_for_output('"left"')
    seen = [json.loads(line) for line in watch.output.splitlines()]
    assert [group["state"] for group in seen] == ["joined", "joining", "joined", "left"]
    assert seen[2]["mlidKept"] and seen[2]["rejoins"] == 1 and seen[2]["lastOutage"] > 0


def test_the_interface_needs_no_ip_address(lab, node):
    lab.partitions(DEFAULT_PARTITION, "p=0x10, ipoib : ALL=full;")
    node.run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=1")
    lab.undo(lambda: node.run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=0"))
    child = node.add_child(0x8010)
    assert "inet" not in node.run("ip", "address", "show", child).stdout
    assert node.join("239.1.2.3", "-i", child)["mgid"] in node.at_sa()
