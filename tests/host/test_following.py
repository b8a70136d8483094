"""A rank follows its own groups, and gives them up by itself."""

import json
import os
import signal

from programs import encode, needs_root, wait_until


def events(watcher, count):
    groups = [json.loads(watcher.stdout.readline()) for _ in range(count)]
    return [(group["job"], group["index"], group["state"]) for group in groups]


def test_watch_job_shows_its_own_groups_and_outlives_the_daemon(node):
    node.alloc("mine", "--assigned", "--count", "2")
    node.alloc("other", "--assigned")
    watcher = node.spawn(node.programs / "mcastctl", "--json", "watch", "--job", "mine")
    present = [("mine", 0, "waiting"), ("mine", 1, "waiting")]
    gone = [("mine", 0, "left"), ("mine", 1, "left")]
    assert events(watcher, 2) == present
    node.ask("release", "other")
    node.ask("release", "mine")
    assert events(watcher, 2) == gone
    node.alloc("mine", "--count", "2")
    assert events(watcher, 2) == present
    node.restart(signal.SIGKILL)
    assert events(watcher, 2) == present
    node.restart(signal.SIGTERM)
    assert events(watcher, 2) == gone
    assert "waiting for it" in watcher.stderr.readline()


def test_watch_job_needs_a_daemon_at_its_start(idle):
    assert idle.refusal("watch", "--job", "j", status=3) == "no-daemon"
    assert idle.refusal("watch", "--job", "", status=2) == "invalid-argument"


def test_other_ranks_come_and_go_unheard(node):
    first = node.start_rank("j")
    watcher = node.connect().send(encode("Watch", {"job": "j"}, more=True))
    assert len(watcher.receive()["parameters"]["groups"]) == 1
    second = node.start_rank("j")
    first.kill()
    first.wait()
    node.alloc("j")
    node.ask("release", "j")
    second.kill()
    [group] = watcher.receive()["parameters"]["groups"]
    assert (group["state"], group["job"], group["interface"]) == ("left", "j", "absent0")


@needs_root
def test_list_narrows_to_a_job_of_any_user_or_of_one(node):
    def jobs(*arguments):
        return [(group["job"], group["index"]) for group in node.ask("list", *arguments)["groups"]]
    node.alloc("j", "--count", "2", user="nobody")
    node.alloc("k")
    assert sorted(jobs("--job", "j")) == [("j", 0), ("j", 1)]
    assert jobs("--job", "j", "--user", "root") == []
    assert node.refusal("list", "--job", "j", "--protected", status=2) == "invalid-argument"
    assert node.refusal("list", "--user", "root", status=2) == "usage"


def test_watch_narrows_to_a_state(node):
    node.join("239.0.0.1")
    for state, count in ("waiting", 1), ("joined", 0):
        watcher = node.connect().send(encode("Watch", {"state": state}, more=True))
        assert len(watcher.receive()["parameters"]["groups"]) == count


def test_a_process_drops_its_own_hold_and_not_its_users(node):
    client, user = node.connect(), os.geteuid()
    for until_exit in True, False:
        client.call("Join", groups=["239.0.0.1"], noWait=True, untilExit=until_exit)
        client.call("Alloc", job="j", noWait=True, untilExit=until_exit)
    assert client.call("Leave", groups=["239.0.0.1"], untilExit=True)["parameters"]["dropped"] == 1
    assert client.call("Release", job="j", untilExit=True)["parameters"]["dropped"] == 1
    node.restart(signal.SIGKILL)
    assert sorted(node.holds().values()) == [[f"job:{user}:j"], [f"user:{user}"]]


def test_ranks_that_differ_count_whichever_of_them_ends_first(node):
    """The core looks at only one of the ranks that are alike."""
    def rank(*options):
        process = node.spawn(node.programs / "mcastctl", "run", "j", "--no-wait", *options, "--",
                             "sh", "-c", "echo; exec sleep 600")
        process.stdout.readline()
        return process
    ranks = [rank(*options) for options in ([], ["--send-only"], ["--send-only"], [], [])]
    for left, (number, send_only) in enumerate([(0, False), (1, False), (4, False), (3, True)]):
        ranks[number].kill()
        wait_until(lambda: len(node.ask("list")["groups"][0]["holds"]) == 4 - left)
        assert node.ask("list")["groups"][0]["sendOnly"] == send_only
