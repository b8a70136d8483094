# Builds with the compiler, C library and kernel headers of Enterprise Linux 8, from conda-forge.
PORTABLE := $(abspath $(BUILD))/portable
PORTABLE_CC := $(PORTABLE)/toolchain/bin/x86_64-conda-linux-gnu-gcc

# The libraries are this system's. Only their headers are shown, so that no other one slips in.
PORTABLE_HEADERS := infiniband rdma systemd ini.h jansson.h jansson_config.h uthash.h utlist.h
PORTABLE_LIBRARIES := rdmacm ibverbs ibumad nl-3 nl-route-3 inih jansson systemd

$(PORTABLE_CC):
	micromamba create --quiet --yes --no-rc --prefix $(PORTABLE)/toolchain --override-channels \
		--channel conda-forge gcc_linux-64=8 sysroot_linux-64=2.28

.PHONY: test-lto test-portable test-rpm

# Several distributions build their packages with link-time optimisation.
test-lto:
	$(MAKE) -s -j$(JOBS) all BUILD=$(BUILD)/lto CFLAGS='-O2 -flto=auto -Werror'
	MCASTD_BUILD=$(BUILD)/lto /usr/bin/python3 -m pytest -p no:cacheprovider -q tests/host/test_varlink.py

test-portable: test-lto $(PORTABLE_CC)
	mkdir -p $(PORTABLE)/include $(PORTABLE)/lib
	ln -sf $(addprefix /usr/include/,$(PORTABLE_HEADERS)) $(PORTABLE)/include
	ln -sf $(foreach name,$(PORTABLE_LIBRARIES),$(shell $(CC) -print-file-name=lib$(name).so)) $(PORTABLE)/lib
	$(MAKE) -s -j$(JOBS) all BUILD=$(PORTABLE) CC=$(PORTABLE_CC) CFLAGS='$(CFLAGS) -Werror' \
		CPPFLAGS='-idirafter $(PORTABLE)/include' \
		LDFLAGS='-L$(PORTABLE)/lib -Wl,--allow-shlib-undefined,--unresolved-symbols=ignore-in-shared-libs'
	MCASTD_BUILD=$(PORTABLE) /usr/bin/python3 -m pytest -p no:cacheprovider -q \
		tests/portable/test_symbols.py tests/host/test_holds.py tests/host/test_state.py

test-rpm:
	@mkdir -p $(BUILD)
	$(MAKE) -s rpm >$(BUILD)/rpm.log 2>&1 || { tail -n 40 $(BUILD)/rpm.log; exit 1; }
	MCASTD_RPMS=$(RPM_TREE) /usr/bin/python3 -m pytest -p no:cacheprovider -q tests/portable/test_rpm.py
