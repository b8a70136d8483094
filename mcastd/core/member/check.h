/* Which states are legal, and their names for the log. */
#pragma once

#include "mcastd/core/member/state.h"

struct state_text {
	char text[160];
};

/* The rule that the state breaks, or NULL. */
const char *state_fault(const struct member_state *state, const struct circumstances *now);

struct state_text state_format(const struct member_state *state);
const char *step_name(enum step step);
const char *event_cause(enum event event);
