/* Errors are safe to print, and the normal form of a valid file is its own normal form. */
#include "mcastd/config/config.h"
#include "tests/fuzz/fuzz.h"

static char *normal_form(const char *text, size_t length)
{
	struct config config;
	char *form = NULL;

	if (config_parse(&config, "file", text, length)) {
		FILE *out = open_memstream(&form, &length);

		config_print(&config, out);
		fclose(out);
	}
	for (size_t i = 0; i < config.error_count; i++)
		assert(text_is_printable(config.errors[i]));
	config_free(&config);
	return form;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *first = normal_form((const char *)data, size);
	char *second = first ? normal_form(first, strlen(first)) : NULL;

	assert(!first || (second && !strcmp(first, second)));
	free(first);
	free(second);
	return 0;
}
