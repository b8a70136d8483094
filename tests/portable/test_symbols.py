"""What was built for the oldest system needs nothing newer than the README's minimum versions."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["MCASTD_BUILD"])

# Those of rdma-core are its release 32's.
NEWEST = {"GLIBC": (2, 28), "LIBSYSTEMD": (239,), "IBVERBS": (1, 11), "RDMACM": (1, 3),
          "IBUMAD": (1, 2)}

# jansson's symbols have no versions. These came after 2.11.
NEWER_JANSSON = re.compile(r"jansson_version_|json_object_(getn|deln|setn|iter_key_len|update_rec)")


@pytest.mark.parametrize("name", ["mcastd", "mcastctl", "libmcast.so.1"])
def test_no_symbol_is_too_new(name):
    symbols = subprocess.check_output(["nm", "-D", "--undefined-only", BUILD / name], text=True)
    needed = re.findall(r"(\S+)@([A-Z]+)_([\d.]+)", symbols)
    assert needed and not NEWER_JANSSON.search(symbols)
    assert [(symbol, version) for symbol, library, version in needed
            if tuple(map(int, version.split("."))) > NEWEST[library]] == []


def test_it_was_built_with_gcc_8():
    assert re.search(rb"GCC: \([^)]*\) 8\.", (BUILD / "mcastd").read_bytes())
