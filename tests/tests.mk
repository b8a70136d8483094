SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
sanitized = $(patsubst %.c,$(BUILD)/asan/%.o,$(1))

$(BUILD)/asan/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(WARNINGS) $(SANITIZE) -MMD -MP -c $< -o $@

-include tests/*/*.mk
