.PHONY: test-host
test-host: all
	MCASTD_BUILD=$(BUILD) CC="$(CC)" /usr/bin/python3 -m pytest -p no:cacheprovider -q tests/host
