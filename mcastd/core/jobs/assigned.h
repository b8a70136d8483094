/*
 * Job groups whose MGID the SA assigns. The owner asks for one with a Set and publishes it as a
 * ServiceRecord; followers look it up. Each lends it to a membership, which joins it by value.
 */
#pragma once

#include "mcastd/core/model.h"

/* Gives a job's membership its assignment, unless it has one. */
struct assignment *assignment_get(struct core *core, struct membership *member);

/* Its first hold has come from PREDECESSOR, on another interface. */
void assignment_inherit(struct assignment *assignment, const struct assignment *predecessor);

/* A node is the owner from its first --assigned hold until the group's last hold goes. */
void assignment_set_role(struct core *core, struct assignment *assignment, bool is_owner);
void assignment_restore(struct core *core, struct assignment *assignment,
			const struct stored_membership *stored);

/* A user asks for the group: cuts its wait short. */
void assignment_hurry(struct core *core, struct assignment *assignment);

/* The kernel dropped the interface's memberships, so what the SA has said is void. */
void assignments_reset(struct core *core, const struct interface *interface);

/* Finds what each has to ask next. */
void assignments_run(struct core *core);

/* The membership whose job's request should go first, or NULL. */
struct membership *assignment_to_send(const struct core *core, const struct interface *interface);
void assignment_send(struct core *core, struct membership *member);

static inline bool assignment_is_busy(const struct assignment *assignment)
{
	return assignment->request || assignment->query;
}
