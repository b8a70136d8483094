"""The hook where multicast is unavailable. The fabric tests run it under Slurm."""

import os
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "etc/slurm-hook.in"


@pytest.fixture
def hook(node):
    settings, script = node.folder / "settings", node.folder / "hook"
    script.write_text(SOURCE.read_text().replace("@BINDIR@", str(node.programs))
                      .replace("/etc/mcastd-slurm.conf", str(settings))
                      .replace("logger -t", "true -t"))

    def call(context, *lines):
        settings.write_text("\n".join(["timeout=1", *lines]))
        return node.run("env", f"SLURM_SCRIPT_CONTEXT={context}", "SLURM_CLUSTER_NAME=c",
                        "SLURM_JOB_ID=7", f"SLURM_JOB_UID={os.geteuid()}", "bash", script)
    return call


def test_the_prolog_fails_only_when_told_to(hook):
    lenient = hook("prolog_slurmd")
    assert lenient.returncode == 0 and "no-interface" in lenient.stderr
    assert hook("prolog_slurmd", "required=yes").returncode == 1


def test_a_user_cannot_fail_the_prolog_by_taking_the_name(node, hook):
    node.alloc("slurm-c-7", "--ipv4")
    assert hook("prolog_slurmd", "required=yes", "options=(--no-wait)").returncode == 0
    assert [group[:5] for group in node.holds()] == ["ff15:"]
    assert hook("epilog_slurmd").returncode == 0 and node.holds() == {}


def test_tasks_get_no_variables_of_a_group_that_is_not_joined(node, hook):
    node.alloc("slurm-c-7")
    done = hook("prolog_task")
    assert (done.returncode, done.stdout) == (0, "")
