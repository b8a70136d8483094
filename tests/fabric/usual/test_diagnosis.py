import os

import pytest
from harness import DEFAULT_PARTITION, MCASTCTL, findings, wait_for

AS_DAEMON = ["setpriv", "--reuid", "daemon", "--regid", "daemon", "--clear-groups"]


def refusal(node, *arguments):
    """Joins in vain, and then holds the group, so that it can come back with the remedy."""
    error = node.json("join", "--timeout", 60, *arguments, status=1)["error"]
    assert node.groups() == []
    node.ctl("join", "--no-wait", *arguments)
    node.wait_until_all(state="failed", **error)
    return error["reason"], error["detail"]


def test_a_port_slower_than_the_broadcast_group(lab, node):
    lab.partitions("Default=0x7fff, ipoib, rate=7 : ALL=full;")
    lab.restart_sm()
    lab.link("width", 1, value=1)
    reason, detail = refusal(node, "239.1.2.3")
    assert reason == "rate-too-low" and "40 Gb/s and this port at 10 Gb/s (1x)" in detail
    assert "cable" in detail and "in partitions.conf write 'rate=3'" in detail
    assert findings(node, "fault", status=1) == {reason: detail}
    lab.link("width", 1, value=4)
    node.wait_until_sa_agrees()


@pytest.mark.parametrize("fault, value, remedy, reason, values", [
    ("width", 1, 4, "rate-too-low", "the group runs at 40 Gb/s and this port at 10 Gb/s"),
    ("mtu", 2048, 4096, "mtu-too-small", "the group has an MTU of 4096 and this port of 2048"),
])
def test_a_port_below_a_udp_groups_creator(lab, node, fault, value, remedy, reason, values):
    lab[2].hold("239.1.2.3")
    lab.link(fault, 1, value=value)
    found, detail = refusal(node, "239.1.2.3", "--space", "udp")
    assert found == reason and values in detail
    lab.link(fault, 1, value=remedy)
    node.wait_until_sa_agrees()


def test_a_stopped_sm(lab, node):
    lab.sm("stop")
    node.ctl("join", "239.1.2.3", "--no-wait")
    assert "the SA at LID 1 does not answer" in findings(node, "fault", status=1)["sa-timeout"]
    node.wait_until_all(state="failed", reason="sa-timeout")
    lab.sm("start")
    node.wait_until_sa_agrees()


def test_an_unknown_cause_is_called_refused(node):
    reason, detail = refusal(node, "mgid:ff92:1234::1")  # reserved flag bits
    assert reason == "refused" and "status 0x0200" in detail and "Ruled out" in detail


def test_a_thousand_failing_groups_share_their_queries(lab, node):
    creator = lab[2].hold("239.4.0.0+1000")
    lab.link("width", 1, value=1)
    node.ctl("join", "239.4.0.0-239.4.3.231", "--space", "udp", "--no-wait")
    wait_for(lambda: node.metric("groups", reason="rate-too-low") == 1000)
    before, tables = node.counters(), node.metric("sa_requests_total", kind="list-groups")
    wait_for(lambda: node.metric("sa_requests_total", kind="list-groups") >= tables + 2)
    assert (node.counters() - before).total <= 10
    assert node.log.count("rate-too-low") <= 2
    creator.stop()
    wait_for(lambda: node.metric("groups", state="joined") == 1000)


def test_without_umad_joins_work_and_doctor_says_what_is_lost(lab):
    node = lab[1]
    os.chown(node.folder, 1, 1)
    lab.undo(lambda: os.chown(node.folder, 0, 0))
    node.start(prefix=AS_DAEMON).join("239.1.2.0/28")
    assert "MLIDs are not kept" in findings(node, "warning")["no-umad"]
    for verb in ["fabric"], ["alloc", "job", "--assigned"]:
        assert "umad" in node.json(*verb, status=1)["error"]["detail"]
    lab.restart_sm()
    node.wait_until_all(state="joined", rejoins=1)
    node.wait_until_sa_agrees()


def test_doctor_on_a_healthy_node_and_without_a_daemon(lab, node):
    assert set(findings(node, "ok")) == {"port", "partition", "sa", "broadcast-group", "table",
                                         "mlids-kept", "protection"}
    assert findings(node, "warning") == {}
    node.join("239.1.2.3")
    assert "10 Gb/s and the port at 40 Gb/s" in findings(node, "warning")["slow-group"]
    assert node.json("doctor", "-i", "ib7", status=1)["error"]["reason"] == "no-interface"
    alone = lab[2].run(MCASTCTL, "doctor", check=False)
    assert alone.returncode == 3 and "not running" in alone.stdout and "sib2:1" in alone.stdout


def test_doctor_warns_of_limited_membership_and_a_controlled_qkey(lab, node):
    lab.partitions(DEFAULT_PARTITION, "p=0x10, ipoib, Q_Key=0x80000001 : ALL=limited;")
    lab.fabric("wait", 1, node.add_child(0x8010))
    warnings = findings(node, "warning")
    assert "0x8010" in warnings["limited-member"] and "0x80000001" in warnings["controlled-qkey"]


def test_fabric_lists_what_saquery_does(lab, node):
    lab[2].hold("239.1.2.3", "ff05::1:3")
    answer = wait_for(lambda: (shown := node.json("fabric")) and lab.groups_at_sa() == {
        group["mgid"]: int(group["mlid"], 16) for group in shown["groups"]} and shown)
    group = next(group for group in answer["groups"] if group["group"] == "239.1.2.3")
    assert group.items() >= {"space": "udp", "qkey": "0x01234567", "mtu": 4096, "rate": 40}.items()
    assert answer["kinds"]["ipv6-solicited-node"] == len(lab.nodes)
    assert "1 broadcast" in node.ctl("fabric").stdout.splitlines()[-1]


def test_doctor_while_an_assigned_group_is_being_withdrawn(lab, node):
    node.ctl("alloc", "job", "--assigned", "--count", 64, "--timeout", 60)
    node.spawn(MCASTCTL, "release", "job")
    wait_for(lambda: node.call("Doctor")["findings"] and node.groups() == [])
    wait_for(lambda: lab.services() == [])
