/* The rules of Doctor: what to say of an interface, given what the SA answered. */
#pragma once

#include "mcastd/core/core.h"

#include <jansson.h>

enum level { LEVEL_OK, LEVEL_WARNING, LEVEL_FAULT };

void finding_add(json_t *findings, enum level level, const char *subject, const char *code,
		 const char *format, ...) PRINTF_LIKE(5);

/* Adds findings, with a failure at the level BROKEN. Returns whether the interface can serve. */
bool checkup_interface(json_t *findings, const struct core *core,
		       const struct survey_result *answers, enum level broken);

/* Groups that are not joined, on the named interface or, with "", on all. */
void checkup_groups(json_t *findings, const struct core *core, const char *name);

/* Of the named interface's port or, with "", of each. */
void checkup_protection(json_t *findings, struct core *core, const char *name);
