/* Turns a file as people save it into clean lines, which is all that inih reads safely. */
#pragma once

#include "mcastd/base.h"

struct lines {
	char *text; /* a copy that is cut up in place */
	char *next, *end;
	unsigned number; /* of the line last returned */
};

/* Takes UTF-8 or UTF-16, with or without a BOM. */
void lines_open(struct lines *lines, const char *bytes, size_t length);
void lines_close(struct lines *lines);

/*
 * The next line without indentation or comment, or NULL at the end. It may be empty. If the line
 * cannot be read, PROBLEM says why; otherwise its text is empty.
 */
char *lines_next(struct lines *lines, struct cause *problem);

char *trim_blanks(char *text);

/* Removes each pair of quotes from around TEXT that encloses no other of its kind. */
char *unquote(char *text);
