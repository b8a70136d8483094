import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


@pytest.fixture
def lab():
    fabric = Lab()
    yield fabric
    for node in fabric.nodes:
        if node.daemon:
            print(f"--- node {node.number}\n{node.log[-4000:]}")
    fabric.close()


@pytest.fixture
def node(lab):
    """Node 1, with a daemon that has no configuration."""
    return lab[1].start()
