from harness import DEFAULT_PARTITION, wait_for


def test_an_interface_is_found_by_its_partition(lab, node):
    lab.partitions(DEFAULT_PARTITION, "p=0x10, ipoib : ALL=full;")
    child = node.add_child(0x8010)
    assert node.join("239.1.2.3", "--pkey", "0x10")["interface"] == child
    assert node.join("ff12:401b:8010::f01:204")["interface"] == child
    assert node.join("239.1.2.3")["interface"] == "ib0"
    assert set(node.at_sa()) == {
        "ff12:401b:8010::f01:203", "ff12:401b:8010::f01:204", "ff12:401b:ffff::f01:203"}
    assert len(node.json("list", "239.1.2.3")["groups"]) == 2
    assert len(node.json("list", "239.1.2.3", "-i", child)["groups"]) == 1

    error = node.json("join", "239.1.2.5", "-i", "ib0", "--pkey", "0x10", status=2)["error"]
    assert error["reason"] == "contradictory-choice" and child in error["detail"]
    port, = node.json("ports")["ports"]
    assert [(p["pkey"], p["membership"], p["interfaces"]) for p in port["partitions"]] == [
        ("0xffff", "full", ["ib0"]), ("0x8010", "full", [child])]


def test_require_full_follows_a_flip_and_gates_only_its_own_hold(lab):
    def set_membership(kind):
        lab.partitions(DEFAULT_PARTITION, f"p=0x10, ipoib : ALL={kind};")

    set_membership("limited")
    node = lab[1]
    node.add_child(0x8010)
    node.start("[group a]\naddress = 239.1.2.3\npkey = 0x10\nrequire-full = yes\n")
    node.wait_until_all(state="waiting", reason="limited-member", membership="limited")
    assert "0x0010" in node.pkeys() and node.at_sa() == {}

    joined = node.ctl("join", "239.1.2.3", "--pkey", "0x10", "--timeout", 60)
    assert "limited (partial) member" in joined.stderr and "only full members" in joined.stderr
    refused = node.json("join", "239.1.2.3", "--pkey", "0x10", "--require-full", "--timeout", 0.5,
                        status=1)
    assert refused["error"]["reason"] == "limited-member"
    node.wait_until_sa_agrees()
    node.ctl("leave", "239.1.2.3")
    wait_for(lambda: node.at_sa() == {})

    set_membership("full")
    node.wait_until_all(state="joined", membership="full")
    node.wait_until_sa_agrees()
    set_membership("limited")
    node.wait_until_all(state="waiting", reason="limited-member")
    wait_for(lambda: node.at_sa() == {})


def test_with_both_forms_of_a_pkey_the_port_is_a_full_member(lab, node):
    lab.partitions("Default=0x7fff, ipoib : ALL=both;")
    lab.restart_sm("--allow_both_pkeys")
    wait_for(lambda: sorted(node.pkeys()) == ["0x7fff", "0xffff"])
    group = node.join("239.1.2.3", "--require-full")
    assert group["membership"] == "full" and node.pkeys()[group["pkeyIndex"]] == "0xffff"
    assert "both-pkey-forms" in [f["code"] for f in node.json("doctor")["findings"]]


def test_waiting_for_an_interface_its_pkey_and_its_broadcast_group(lab):
    node = lab[1].start("[group a]\naddress = 239.1.2.3\ninterface = ib0.8001\n")
    group, = node.wait_until_all(state="waiting", reason="no-interface", mgid=None)
    assert "ib0.8001" in group["detail"]

    node.add_child(0x8001)
    group, = node.wait_until_all(state="waiting", reason="no-pkey")
    assert "P_Key 0x8001" in group["detail"] and "partitions.conf" in group["detail"]

    lab.partitions(DEFAULT_PARTITION, "p=0x1 : ALL=full;")
    group, = node.wait_until_all(state="waiting", reason="no-broadcast-group")
    assert "ff12:401b:8001::ffff:ffff" in group["detail"] and "'ipoib' flag" in group["detail"]
    assert node.metric("sa_requests_total", kind="join") == 0

    lab.partitions(DEFAULT_PARTITION, "p=0x1, ipoib : ALL=full;")
    node.wait_until_sa_agrees()


def test_waiting_while_the_interface_is_down(lab, node):
    first = node.join("239.1.2.3")
    node.ip("link set ib0 down")
    lab.undo(lambda: (node.ip("link set ib0 up"), lab.wait_for_ipoib()))
    group, = node.wait_until_all(state="waiting", reason="interface-down")
    assert "ip link set ib0 up" in group["detail"]
    wait_for(lambda: node.at_sa() == {})

    failed = node.json("join", "239.1.2.4", "--timeout", 0.5, status=1)
    assert failed["error"]["reason"] == "interface-down" and len(node.groups()) == 1
    node.ip("link set ib0 up")
    node.wait_until_all(state="joined", mlid=first["mlid"], generation=1)
    node.wait_until_sa_agrees()


def test_waiting_for_a_cable_and_a_subnet_manager(lab, node):
    node.join("239.1.2.0/28")
    lab.sm("stop")
    lab.link("down", 1)
    node.wait_until_all(state="waiting", reason="port-down")
    lab.link("up", 1)
    assert "INIT" in node.wait_until_all(state="waiting", reason="no-sm")[0]["detail"]
    assert node.json("doctor", status=1)["error"]["reason"] == "no-sm"
    lab.sm("start")
    node.wait_until_sa_agrees()
