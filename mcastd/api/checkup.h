/* The rules of Doctor: what to say of an interface, given what the SA answered. */
#pragma once

#include "mcastd/api/findings.h"
#include "mcastd/core/core.h"

/* Adds findings, with a failure at the level BROKEN. Returns whether the interface can serve. */
bool checkup_interface(json_t *findings, const struct core *core,
		       const struct survey_result *answers, enum level broken);

/* Groups that are not joined, on the named interface or, with "", on all. */
void checkup_groups(json_t *findings, const struct core *core, const char *name);

/* Of the named interface's port or, with "", of each. */
void checkup_protection(json_t *findings, struct core *core, const char *name);

/* For an interface that speaks for its port, whose SA has answered. */
void checkup_sa(json_t *findings, const struct core *core, const struct survey_result *answers);
