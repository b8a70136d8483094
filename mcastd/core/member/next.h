/* What a membership does next. Both functions are pure. */
#pragma once

#include "mcastd/core/member/state.h"

/* An event that follows from the circumstances alone, or EVENT_NONE. Apply all before next_step. */
enum event next_event(const struct member_state *state, const struct circumstances *now);
struct next next_step(const struct member_state *state, const struct circumstances *now);
