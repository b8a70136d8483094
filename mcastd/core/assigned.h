/*
 * Job groups whose MGID the SA assigns. The owner joins MGID 0 and publishes the result as a
 * ServiceRecord; followers look it up. An MGID is never trusted across a loss.
 */
#pragma once

#include "mcastd/core/core.h"

/* An --assigned hold has arrived: this node is the owner until the group's last hold goes. */
void assignment_take_over(struct group *group);

bool assignment_must_withdraw(const struct group *group, bool wanted);
bool assignment_may_join(const struct group *group);

/* If so, the group is failed with that cause. */
bool assignment_lacks_umad(struct group *group);

/* Steps of the membership. The caller reviews the group. */
void assignment_joined(struct core *core, struct group *group, const struct gid *mgid);
void assignment_checked(struct group *group);
void assignment_left(struct group *group);
void assignment_lose(struct core *core, struct group *group);
void assignment_hurry(struct group *group);

/* The record for the group's errand, and what to make of the answer. */
struct service_record assignment_request(struct core *core, struct group *group);
void assignment_answered(struct core *core, struct group *group, enum errand errand,
			 const struct sa_reply *reply);

/* Starts the renewals and look-ups that are due. */
void assignments_run(struct core *core);

bool assignment_holding(const struct core *core, const struct port *port, const struct gid *mgid);
