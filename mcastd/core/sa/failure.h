/* What follows a failed join: gathering evidence, and trying again. */
#pragma once

#include "mcastd/core/model.h"

/* ERROR is the event's, or ETIME if no event came. Reviews the group. */
void failure_of_join(struct core *core, struct membership *member, int error);
void failure_wrong_roce_mode(struct core *core, struct membership *member, const struct gid *mgid);

/* For the ends of errands; the caller reviews the group. RECORD is NULL if the SA has none. */
void failure_of_check(struct core *core, struct membership *member);
void failure_explain(struct core *core, struct membership *member,
		     const struct group_record *record);
void failure_unanswered(struct core *core, struct membership *member);

/* Whether a Set was refused as it was last time, so that no join is worth sending. */
bool failure_stands(struct core *core, struct membership *member);

void failures_run(struct core *core, struct interface *interface);

/* A user asks for the group: cuts its back-off short. */
void failure_retry_now(struct core *core, struct membership *member);
