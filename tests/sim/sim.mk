SIM_SHARED := tests/sim/agenda.c $(CORE_SOURCES) $(LIB_SOURCES)
SIM_HISTORIES := $(filter-out tests/sim/agenda.c tests/sim/scale.c,$(wildcard tests/sim/*.c))

$(BUILD)/sim-histories: $(call sanitized,$(SIM_HISTORIES) $(SIM_SHARED))
	$(CC) $(SANITIZE) $^ $(call libs,jansson) -o $@

# The same without the sanitizers, for long runs.
$(BUILD)/sim-fast: $(call objects,$(SIM_HISTORIES) $(SIM_SHARED))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(call libs,jansson) -o $@

$(BUILD)/sim-scale: $(call objects,tests/sim/scale.c $(SIM_SHARED))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(call libs,jansson) -o $@

.PHONY: test-sim bench-sim
test-sim: $(BUILD)/sim-histories
	@$<

bench-sim: $(BUILD)/sim-scale
	@$<
