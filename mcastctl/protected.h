/* The groups that other programs have joined, for people. */
#pragma once

#include "mcastctl/verbs.h"

/* A table, and on stderr why some are lost. */
void protected_print(const json_t *groups);

/* The names and PIDs of its first programs. */
void protected_append_programs(const json_t *group, char *text, size_t size);
