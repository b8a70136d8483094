LAB_TOOLS := $(BUILD)/tools/bare $(BUILD)/tools/pump

$(BUILD)/tools/%: tests/tools/%.c tests/tools/plain_cm.h
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) $< $(call libs,librdmacm libibverbs) -o $@

$(BUILD)/tools/mpi-broadcast: examples/mpi-broadcast.c
	@mkdir -p $(@D)
	mpicc $(WARNINGS) $(CFLAGS) $< -libverbs -o $@
