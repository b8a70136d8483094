/* The one caller of state.c: logs and checks each change, and carries out its effects. */
#pragma once

#include "mcastd/core/model.h"

/* One change. Review the membership when all that belong together have been made. */
void member_change(struct core *core, struct membership *member, enum event event);

/* Finds its next step. Call it when its circumstances change too. It may destroy the membership. */
void member_review(struct core *core, struct membership *member);

/* Both in one. */
void member_apply(struct core *core, struct membership *member, enum event event);

void interface_review(struct core *core, const struct interface *interface);

/* Has the port cleared from a group at the SA, unless somebody holds it. */
void member_owe(struct core *core, const struct membership_key *key, bool send_only);
