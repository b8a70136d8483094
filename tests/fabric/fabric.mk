LAB := tests/lab/lab
LAB_PYTHON := env MCASTD_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(CURDIR)/tests/fabric /usr/bin/python3
LAB_PYTEST := $(LAB_PYTHON) -m pytest -p no:cacheprovider -q
