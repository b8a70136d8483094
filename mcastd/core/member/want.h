/* What a membership's holds ask for, and all else that its next step depends on. */
#pragma once

#include "mcastd/core/model.h"

/* Whether require-full keeps the hold from counting. */
bool hold_is_gated(const struct hold *hold);

/* Whether it is neither gated nor of a kind that its interface rejects. */
bool hold_counts(const struct hold *hold);

/* The configuration decides a udp group's rate and MTU, or else its oldest hold. */
const struct terms *member_limits(const struct membership *member);

/* A hold's pin, or else the one that it had or was given; 0 if there is none. */
uint16_t member_wanted_mlid(const struct membership *member);

/* Whether its Sets name an MLID. */
bool member_keeps_mlid(const struct core *core, const struct membership *member);

bool member_is_for_job(const struct membership *member);

struct circumstances member_circumstances(const struct core *core, const struct membership *member);

/* Whether a hold counts, the interface can serve it, and its MGID is not lost. */
bool member_is_wanted(const struct core *core, const struct membership *member);
