LAB_TOOLS := $(BUILD)/tools/bare $(BUILD)/tools/pump $(BUILD)/tools/chatter $(BUILD)/tools/carry \
	$(BUILD)/tools/fail-call.so

$(BUILD)/tools/%: tests/tools/%.c tests/tools/plain_cm.h
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) $< -Wl,--as-needed $(call libs,librdmacm libibverbs libibumad) -o $@

$(BUILD)/tools/mpi-broadcast: examples/mpi-broadcast.c
	@mkdir -p $(@D)
	mpicc $(WARNINGS) $(CFLAGS) $< -libverbs -o $@

$(BUILD)/tools/fail-call.so: tests/tools/fail-call.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) -shared -fPIC $< -o $@
