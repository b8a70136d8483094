/* Reads the text of one file into a configuration that may span several. */
#pragma once

#include "mcastd/config/keys.h"

#include <uthash.h>

struct include {
	char *pattern;
	char *place;
};

struct section_name {
	UT_hash_handle hh;
	size_t index;
};

/* What lasts from one file to the next. */
struct reading {
	struct config *config;
	char *first_values[KEY_COUNT]; /* to catch a key that is given two values */
	struct section_name *names;
	size_t group_count;
	struct include *includes;
	size_t include_count;
};

void reading_begin(struct reading *reading, struct config *config);
void reading_add(struct reading *reading, const char *path, const char *text, size_t length);
bool reading_end(struct reading *reading);

/* PLACE is FILE or FILE:LINE. */
void reading_error(struct reading *reading, const char *place, const char *format, ...)
	PRINTF_LIKE(3);
void reading_warning(struct reading *reading, const char *place, const struct cause *doubt);
