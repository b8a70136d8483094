"""Holds, and who may make and drop them."""

import os
import pwd

from programs import encode, needs_root, uid_of, wait_until

ME = f"user:{os.geteuid()}"


def test_join_and_leave_are_idempotent(node):
    assert node.join("239.0.0.1") == node.join("239.0.0.1", "239.0.0.1")[:1]
    assert node.holds() == {"239.0.0.1": [ME]}
    assert [node.ask("leave", "239.0.0.1")["dropped"] for _ in range(2)] == [1, 0]
    assert node.holds() == {}


def test_a_timeout_withdraws_only_the_new_hold(node):
    node.join("239.0.0.1")
    assert node.refusal("join", "239.0.0.1", "239.0.0.2", "-i", "absent0",
                        "--timeout", "0.01") == "no-interface"
    assert node.holds() == {"239.0.0.1": [ME]}


def test_a_client_that_gives_up_leaves_no_hold(node):
    client = node.connect().send(encode("Join", {"groups": ["239.0.0.1"], "timeout": 999}))
    wait_until(node.holds)
    client.close()
    assert wait_until(lambda: node.holds() == {})


def test_two_spellings_are_one_membership(node):
    node.join("ff05::2", "ff02::2", "FF05:0::2")
    assert node.holds() == {"ff05::2": [ME]}
    assert node.ask("leave", "ff0e::2")["dropped"] == 1


def test_leave_matches_everywhere_unless_narrowed(node):
    node.join("239.0.0.0/30")
    node.join("239.0.0.0/30", "--space", "udp")
    assert node.ask("leave", "239.0.0.1", "-i", "absent1")["dropped"] == 0
    assert node.ask("leave", "239.0.0.1", "--space", "udp")["dropped"] == 1
    assert node.ask("leave", "239.0.0.0-239.0.0.2")["dropped"] == 5
    assert len(node.ask("list", "239.0.0.3")["groups"]) == 2


def test_other_holds_remain_and_decide_send_only(node):
    node.configure("[group a]\naddress = 239.0.0.1\nsend-only = yes\n")
    node.ask("reload")
    assert node.join("239.0.0.1")[0]["sendOnly"] is False
    assert "Other holds remain" in node.ctl("leave", "239.0.0.1").stdout
    [group] = node.ask("list")["groups"]
    assert (group["holds"], group["sendOnly"]) == (["config:a"], True)


def test_a_contradictory_partition_is_wrong_usage(node):
    assert node.refusal("join", "ff12:401b:8001::1", "--pkey", "2", "-i", "absent0",
                        status=2) == "contradictory-choice"


@needs_root
def test_a_user_drops_only_their_own_holds(node):
    node.join("239.0.0.1", user="nobody")
    node.alloc("j", user="nobody")
    before = node.holds()
    assert node.ask("leave", "239.0.0.1", user="daemon")["dropped"] == 0
    assert node.ask("release", "j", user="daemon")["dropped"] == 0
    for line in "leave 239.0.0.1", "join 239.0.0.2", "release j", "alloc k":
        assert node.refusal(*line.split(), "--user", "nobody", user="daemon") == "permission-denied"
    assert node.refusal("reload", user="daemon") == "permission-denied"
    assert node.holds() == before and before["239.0.0.1"] == [f"user:{uid_of('nobody')}"]
    assert node.ask("leave", "239.0.0.1", "--user", "nobody")["dropped"] == 1


@needs_root
def test_allow_group_admits_members_and_lets_anyone_read(node):
    gid = pwd.getpwnam("daemon").pw_gid
    node.configure(f"allow-group = {gid}\n")
    node.ask("reload")
    assert node.refusal("join", "239.0.0.1", user="nobody") == "permission-denied"
    assert node.refusal("alloc", "j", user="nobody") == "permission-denied"
    node.join("239.0.0.1", user="daemon")
    node.join("239.0.0.2", user="nobody", extra_groups=[gid])
    assert len(node.ask("list", user="nobody")["groups"]) == 2


@needs_root
def test_the_quota_counts_each_users_groups_once(node):
    node.configure("max-groups-per-user = 3\n")
    node.ask("reload")
    assert node.refusal("join", "239.0.0.0/30", user="nobody") == "quota-exceeded"
    assert node.holds() == {}
    node.join("239.0.0.0/31", user="nobody")
    for _ in range(3):
        node.start_rank("j", user="nobody")
    node.join("239.0.0.1", user="nobody")
    assert node.refusal("alloc", "k", user="nobody") == "quota-exceeded"
    node.join("239.0.1.0-239.0.1.2", user="daemon")
    node.join("239.0.2.0/24")
    node.ask("leave", "239.0.0.1", user="nobody")
    assert node.alloc("k", user="nobody")["groups"]


@needs_root
def test_a_group_named_twice_counts_once_against_the_quota(node):
    node.configure("max-groups-per-user = 2\n")
    node.ask("reload")
    node.join("239.0.0.0/31", "239.0.0.1", user="nobody")
    assert len(node.holds()) == 2
