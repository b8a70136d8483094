.PHONY: test-install
test-install: deb
	MCASTD_DEBS=$(abspath $(BUILD)/deb) /usr/bin/python3 -m pytest -p no:cacheprovider tests/install
