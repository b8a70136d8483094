#include "mcastctl/table.h"

#include "mcastctl/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CELL_SIZE 2048
#define LISTED_MAX 3

static size_t width_of(const char *text)
{
	size_t width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

void table_add(struct table *table, const char *cell)
{
	size_t *width = &table->widths[table->count++ % table->columns];
	char safe[CELL_SIZE];
	size_t needed = width_of(text_escape(cell, safe, sizeof(safe)));

	buffer_add(&table->cells, safe, strlen(safe) + 1);
	if (needed > *width)
		*width = needed;
}

void table_addf(struct table *table, const char *format, ...)
{
	char cell[CELL_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cell, sizeof(cell), format, arguments);
	va_end(arguments);
	table_add(table, cell);
}

/* Copies the first word of WORDS, and returns the rest. */
static const char *take_word(const char *words, char word[32])
{
	size_t length = strcspn(words, " ");

	memcpy(word, words, length);
	word[length] = '\0';
	return words + length + (words[length] == ' ');
}

void table_begin(struct table *table, const char *titles)
{
	char title[32];

	*table = (struct table){ .columns = 1 };
	for (const char *at = titles; *at; at++)
		table->columns += *at == ' ';
	while (*titles) {
		titles = take_word(titles, title);
		table_add(table, title);
	}
}

static void add_list(struct table *table, const json_t *list)
{
	size_t count = json_array_size(list);
	char cell[CELL_SIZE] = "";

	if (count == 1) {
		table_add(table, json_string_value(json_array_get(list, 0)));
		return;
	}
	for (size_t i = 0; i < count && i < LISTED_MAX; i++)
		text_append(cell, sizeof(cell), "%s%s", i ? "," : "",
			    json_string_value(json_array_get(list, i)));
	if (count > LISTED_MAX)
		text_append(cell, sizeof(cell), ",...");
	table_add(table, count ? cell : "-");
}

void table_add_fields(struct table *table, const json_t *object, const char *keys)
{
	char key[32];

	while (*keys) {
		keys = take_word(keys, key);
		if (json_is_array(json_object_get(object, key)))
			add_list(table, json_object_get(object, key));
		else if (!strcmp(key, "mgid") || !strcmp(key, "carrier"))
			table_add(table, show_mgid(object, key));
		else
			table_add(table, show(object, key));
	}
}

void table_end(struct table *table)
{
	const char *cell = table->cells.data;

	for (size_t i = 0; i < table->count; i++, cell += strlen(cell) + 1) {
		size_t column = i % table->columns;

		fputs(cell, stdout);
		if (column == table->columns - 1)
			putchar('\n');
		else
			for (size_t pad = width_of(cell); pad < table->widths[column] + 2; pad++)
				putchar_unlocked(' ');
	}
	buffer_clear(&table->cells);
}
