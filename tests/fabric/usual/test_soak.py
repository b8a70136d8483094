from soak import Soak


def test_a_short_soak(lab):
    soak = Soak(lab, seed=1)
    soak.disturb(12)
    assert soak.streams_checked > 0
    soak.check_converged()
    assert sum(len(node.groups()) for node in soak.nodes) > 0
    soak.check_no_growth()
