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
                      .replace("/run/mcastd-slurm", str(node.folder / "components"))
                      .replace("logger -t", "true -t"))
    script.chmod(0o755)

    def call(context, *lines, **variables):
        """A hook that waited for its timeout would outlast the test's patience."""
        settings.write_text("\n".join(["timeout=600", *lines]))
        variables = {"SLURM_SCRIPT_CONTEXT": context, "SLURM_CLUSTER_NAME": "c", "SLURM_JOB_ID": 7,
                     "SLURM_JOB_UID": os.geteuid(), **variables}
        return node.run("env", *(f"{name}={value}" for name, value in variables.items()), script)
    return call


def test_the_prolog_fails_at_once_and_only_when_told_to(node, hook):
    lenient = hook("prolog_slurmd")
    assert lenient.returncode == 0 and "no-interface" in lenient.stderr
    assert hook("prolog_slurmd", "required=yes").returncode == 1
    assert node.holds() == {} and "export" not in lenient.stderr


def test_a_users_shell_settings_are_not_run(node, hook):
    (node.folder / "startup").write_text("echo sourced\n")
    done = hook("prolog_task", BASH_ENV=node.folder / "startup",
                **{"BASH_FUNC_timeout%%": "() { echo export MCAST_X=function; }"})
    assert (done.returncode, done.stdout) == (0, "")


def test_components_on_one_node_share_a_group_until_the_last_ends(node, hook):
    for component in 7, 8:
        hook("prolog_slurmd", "options=(--no-wait)", SLURM_JOB_ID=component, SLURM_HET_JOB_ID=7)
    for component in 7, 8:
        assert list(node.holds().values()) == [[f"job:{os.geteuid()}:slurm-c-7"]]
        hook("epilog_slurmd", SLURM_JOB_ID=component)
    assert node.holds() == {}


def test_a_user_cannot_fail_the_prolog_by_taking_the_name(node, hook):
    node.alloc("slurm-c-7", "--ipv4")
    assert hook("prolog_slurmd", "required=yes", "options=(--no-wait)").returncode == 0
    assert [group[:5] for group in node.holds()] == ["ff15:"]
    assert hook("epilog_slurmd").returncode == 0 and node.holds() == {}


def test_tasks_get_no_variables_of_a_group_that_is_not_joined(node, hook):
    node.alloc("slurm-c-7")
    done = hook("prolog_task")
    assert (done.returncode, done.stdout) == (0, "")
