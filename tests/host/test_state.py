"""What outlasts the daemon, and what happens when it cannot be read or written."""

import json
import random
import resource
import signal

import pytest
from programs import wait_until


def limit_file_size(node, size):
    most = resource.prlimit(node.daemon.pid, resource.RLIMIT_FSIZE)[1]
    resource.prlimit(node.daemon.pid, resource.RLIMIT_FSIZE, (most if size is None else size, most))


def hold_some_of_each(node):
    node.join("239.0.0.0/29", "ff05::1", "mgid:ff12:1234::1")
    node.join("239.0.1.1", "--send-only", "--space", "udp", "--rate", "2.5", "--pkey", "0x10")
    node.ask("leave", "239.0.0.3")
    node.alloc("kept", "--count", "2", "--ipv4")
    node.alloc("assigned", "--assigned")
    node.alloc("released")
    node.ask("release", "released")
    return node.ask("list")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR2])
def test_holds_survive_a_crash_and_a_restart(node, how):
    before = hold_some_of_each(node)
    for _ in range(2):
        node.restart(how)
        assert node.ask("list") == before and len(before["groups"]) == 13
    assert node.state.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_forgets_holds(node, how):
    hold_some_of_each(node)
    node.stop(how)
    assert not node.socket.exists()
    assert node.start().holds() == {}


def test_a_reboot_forgets_holds(node):
    node.join("239.0.0.1")
    node.stop(signal.SIGKILL)
    text = node.state.read_text()
    node.state.write_text(text.replace(json.loads(text.splitlines()[0])["boot"], "another"))
    assert node.start().holds() == {}


def test_a_process_hold_outlives_a_restart_but_not_its_process(node):
    living, dying = node.start_rank("living"), node.start_rank("dying")
    node.stop(signal.SIGKILL)
    dying.kill()
    dying.wait()
    [[hold]] = node.start().holds().values()
    assert hold.endswith(f":{living.pid}:living")
    living.kill()
    wait_until(lambda: node.holds() == {})


def test_a_later_process_with_the_same_pid_inherits_nothing(node):
    node.start_rank("j")
    node.stop(signal.SIGKILL)
    node.state.write_text(node.state.read_text().replace('"started":', '"started":1'))
    assert node.start().holds() == {}


@pytest.mark.parametrize("damage, left", [
    (lambda text: text + b'{"holder":"us', ["239.0.0.1"]),
    (lambda text: text.replace(b"\n", b"\n\xff\0junk\n", 1), ["239.0.0.1"]),
    (lambda text: text.replace(b'"version":1', b'"version":2'), []),
    (lambda text: b"", []),
], ids=["torn", "junk", "newer", "empty"])
def test_a_damaged_file_is_kept_aside_and_reported(node, damage, left):
    node.join("239.0.0.1")
    node.stop(signal.SIGKILL)
    damaged = damage(node.state.read_bytes())
    node.state.write_bytes(damaged)
    assert list(node.start().holds()) == left
    aside = node.state.with_name("state.damaged.1")
    assert str(aside) in node.log and aside.read_bytes() == damaged
    node.restart(signal.SIGKILL)
    assert "damaged" not in node.log and list(node.holds()) == left


@pytest.mark.parametrize("line", ["join 239.0.0.2 --no-wait", "leave 239.0.0.1",
                                  "join 239.0.0.1 --no-wait --send-only", "alloc k --no-wait",
                                  "release j", "run k --no-wait -- true"])
def test_a_full_disk_fails_the_request_and_changes_nothing(node, line):
    node.join("239.0.0.1")
    node.alloc("j")
    before = node.ask("list")
    limit_file_size(node, 100)
    assert node.refusal(*line.split()) == "cannot-save"
    assert node.ask("list") == before
    node.restart(signal.SIGKILL)
    assert node.ask("list") == before and "damaged" not in node.log


def test_half_a_line_is_taken_back_and_saving_resumes(node):
    node.join("239.0.0.1")
    limit_file_size(node, node.state.stat().st_size + 20)
    assert node.refusal("alloc", "j", "--count", "9", "--no-wait") == "cannot-save"
    assert node.state.read_bytes().endswith(b"\n")
    limit_file_size(node, None)
    node.join("239.0.0.2")
    node.restart(signal.SIGKILL)
    assert list(node.holds()) == ["239.0.0.1", "239.0.0.2"]


def test_the_file_does_not_grow_with_the_number_of_changes(node):
    client = node.connect()
    for _ in range(60):
        assert "error" not in client.call("Alloc", job="j", count=256, noWait=True)
        node.read_log()
    assert node.state.stat().st_size < 1 << 20


@pytest.mark.parametrize("own", ["--socket", "--state-dir"])
def test_a_second_daemon_refuses_to_share_the_socket_or_the_state(node, own):
    node.join("239.0.0.1")
    result = node.run(*node.daemon_command(own, node.folder / "second"))
    assert result.returncode == 1 and "already" in result.stderr
    assert list(node.holds()) == ["239.0.0.1"]
    node.restart(signal.SIGKILL)
    assert list(node.holds()) == ["239.0.0.1"]


def test_a_live_socket_is_respected_without_its_lock_file(node):
    node.socket.with_name("mcastd.sock.lock").unlink()
    result = node.run(*node.daemon_command("--state-dir", node.folder / "second"))
    assert result.returncode == 1 and "already listening" in result.stderr
    assert node.holds() == {}


def test_a_file_in_the_sockets_place_is_left_alone(idle):
    idle.socket.write_text("precious")
    assert "not a socket" in idle.run(*idle.daemon_command()).stderr
    assert idle.socket.read_text() == "precious"


def test_an_mlid_is_for_one_group_and_is_saved_with_its_hold(node):
    refusal = node.ask("join", "239.0.0.0/31", "--mlid", "0xc400", status=2)
    assert "an MLID is for one group" in refusal["error"]["detail"]
    node.join("ff12:a01b:fe80::", "--mlid", "0xc400")
    node.stop(signal.SIGKILL)
    node.start()
    assert [group["mgid"] for group in node.ask("list")["groups"]] == ["ff12:6d63:ffff::c400"]
    assert node.ctl("list", "--protected").stdout == "No group is protected.\n"


def test_the_file_grows_with_the_changes_and_they_all_survive_a_crash(node):
    client, chance = node.connect(), random.Random(1)
    node.join("239.9.0.0/24")
    for _ in range(1500):
        first = f"239.{chance.choice([1, 9])}.0.{chance.randrange(0, 250, 2)}"
        groups = [chance.choice([first, first + "/31", "ff05::" + first.split(".")[3]])]
        size, kind = node.state.stat().st_size, chance.random()
        if kind < 0.3:
            client.call("Leave", groups=groups)
        elif kind < 0.4:  # it is withdrawn again
            client.call("Join", groups=groups, timeout=0, space="udp")
        else:
            client.call("Join", groups=groups, noWait=True, sendOnly=chance.random() < 0.3)
        assert node.state.stat().st_size < size + 1500
    before = node.ask("list")
    assert '"drop":[{' in node.state.read_text()
    for how in signal.SIGKILL, signal.SIGUSR2:
        node.restart(how)
        assert node.ask("list") == before and "damaged" not in node.log


@pytest.mark.parametrize("remove", [
    lambda file: file.unlink(),
    lambda file: file.rename(file.with_name("moved")),
    lambda file: file.with_name("state.lock").rename(file),
], ids=["deleted", "moved", "replaced"])
def test_a_state_file_that_is_removed_is_written_again(node, remove):
    node.join("239.0.0.1")
    remove(node.state)
    node.wait_for_log("writing it again")
    node.join("239.0.0.2")
    node.restart(signal.SIGKILL)
    assert sorted(node.holds()) == ["239.0.0.1", "239.0.0.2"]


def test_a_state_folder_that_is_removed_is_made_again(node):
    node.join("239.0.0.1")
    node.state.parent.rename(node.folder / "elsewhere")
    node.join("239.0.0.2")
    node.restart(signal.SIGKILL)
    assert sorted(node.holds()) == ["239.0.0.1", "239.0.0.2"]


def test_a_file_that_cannot_be_rewritten_is_logged_once_and_loses_nothing(node):
    client = node.connect()
    node.state.with_name("state.new").mkdir()  # stops even root, unlike a folder's mode
    while node.state.stat().st_size < 3 << 20:
        client.call("Alloc", job="j", count=64, noWait=True)
    node.wait_for_log("the file will grow")
    node.stop(signal.SIGKILL)
    assert node.log.count("the file will grow") == 1
    node.state.with_name("state.new").rmdir()
    assert len(node.start().holds()) == 64
