/*
 * Job groups whose MGID the SA assigns. The owner asks for one with a Set, joins it by value and
 * publishes it as a ServiceRecord; followers look it up. After a loss each node takes the MGID
 * back, unless there is a sign that the SA has given it to someone else.
 */
#pragma once

#include "mcastd/core/model.h"

/* An --assigned hold has arrived: this node is the owner until the group's last hold goes. */
void assignment_take_over(struct core *core, struct membership *member);

bool assignment_must_withdraw(const struct membership *member, bool wanted);

/* What has to be done before the join: a request, a Set, or waiting for a record. */
enum errand assignment_errand(const struct membership *member);
bool assignment_needs_set(const struct membership *member);
bool assignment_awaits_record(const struct membership *member);

/* If so, the group is failed with that cause. */
bool assignment_lacks_umad(struct membership *member);

/* Steps of the membership. The caller reviews the group. */
void assignment_checked(struct core *core, struct membership *member);
void assignment_hurry(struct membership *member);

bool assignment_can_regain(const struct core *core, const struct membership *member);

/* The port is no member any more. The MGID is kept if it can be regained, and else given up. */
void assignment_lose(struct core *core, struct membership *member);
void assignment_give_up(struct core *core, struct membership *member);

/* The answer to a Set. Returns false if the SA would not assign a group. */
bool assignment_take_set(struct core *core, struct membership *member,
			 const struct group_record *record);

/* The record for the group's errand, and what to make of the answer. */
struct service_record assignment_request(struct core *core, struct membership *member);
void assignment_answered(struct core *core, struct membership *member, enum errand errand,
			 const struct sa_reply *reply);

/* Starts the renewals and look-ups that are due. */
void assignments_run(struct core *core);

bool assignment_holding(const struct core *core, const struct port *port, const struct gid *mgid);
