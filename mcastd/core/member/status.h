/* What a membership shows to users. It is derived from the state, and is no part of it. */
#pragma once

#include "mcastd/core/model.h"

struct status member_status(const struct membership *member);

/* The reason of its own for not being joined, or NULL for none. */
void member_set_verdict(struct membership *member, const struct verdict *verdict);

/* Tells watchers if the status has changed. */
void member_show(struct core *core, struct membership *member);
