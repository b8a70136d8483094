import contextlib
import resource
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("programs")

from programs import BUILD, Node  # noqa: E402


@contextlib.contextmanager
def open_folder():
    """Unlike pytest's own, other users can enter it, and a socket's path in it is short."""
    with tempfile.TemporaryDirectory(prefix="mcastd-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def programs():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with open_folder() as folder:
        for name in "mcastd", "mcastctl":
            shutil.copyfile(BUILD / name, folder / name)
            (folder / name).chmod(0o755)
        yield folder


@pytest.fixture
def idle(programs):
    """A node whose daemon has not been started."""
    with open_folder() as folder, contextlib.closing(Node(folder, programs)) as node:
        yield node


@pytest.fixture
def node(idle):
    return idle.start()
