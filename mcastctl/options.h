/* mcastctl's options: one table gives their parsing and their help. */
#pragma once

#include "mcastctl/verbs.h"

#include <stdio.h>

/* A verb lists its options by their long names, with spaces between. */
#define COMMON_OPTIONS "json socket help version"

/*
 * Reads options and arguments from ARGV up to "--", after which come the command, if the verb takes
 * one, or more arguments. With STOP_AT_ARGUMENT it reads only the options at the front.
 */
struct parsing {
	const char *allowed;
	bool stop_at_argument, takes_command;
	char **next;
	bool wants_help, wants_version;
};

bool options_parse(struct parsing *parsing, struct invocation *call, struct cause *cause);
void options_print_help(const char *allowed, FILE *out);
