LAB_TOOLS := $(addprefix $(BUILD)/tools/,bare carry chatter pump stranger fail-call.so)

$(BUILD)/tools/%: tests/tools/%.c $(wildcard tests/tools/*.h)
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) $< -Wl,--as-needed $(call libs,librdmacm libibverbs libibumad) -o $@

$(BUILD)/tools/mpi-broadcast: examples/mpi-broadcast.c
	@mkdir -p $(@D)
	mpicc $(WARNINGS) $(CFLAGS) $< -libverbs -o $@

$(BUILD)/tools/fail-call.so: tests/tools/fail-call.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) -shared -fPIC $< -o $@
