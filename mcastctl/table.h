/* Text in aligned columns. */
#pragma once

#include "lib/buffer.h"

#define COLUMNS_MAX 20

struct table {
	struct buffer cells; /* each ended by NUL */
	size_t widths[COLUMNS_MAX];
	size_t columns, count;
};

/* TITLES are separated by spaces. */
void table_begin(struct table *table, const char *titles);
void table_add(struct table *table, const char *cell);
void table_addf(struct table *table, const char *format, ...) PRINTF_LIKE(2);

/* Adds the named fields of an object; an array of strings is joined by commas. */
void table_add_fields(struct table *table, const json_t *object, const char *keys);

/* Prints it, and frees it. */
void table_end(struct table *table);
