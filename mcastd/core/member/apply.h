/* Compares what a group's holds want with what the port has, and picks the next step. */
#pragma once

#include "mcastd/core/model.h"

/* Call after any change. It waits for a step that is in flight, and may destroy the group. */
void member_review(struct core *core, struct membership *member);

/* The step that was in flight, or the pause, is over. */
void member_resume(struct core *core, struct membership *member);

/* The port no longer has the membership, though the SA may still list it. Review it afterwards. */
void member_lose(struct core *core, struct membership *member);

/* The kernel may have dropped the leave that is in flight. */
void member_doubt_leave(struct core *core, struct membership *member);

/* The kernel dropped the memberships of the group's interface. */
void member_reset(struct core *core, struct membership *member);

/* Has a group that nobody holds cleared from the SA. */
void debt_add(struct core *core, struct interface *interface, const struct gid *mgid,
	      enum space space, bool send_only);

void member_drop_old_ticket(struct core *core, struct membership *member);

/* Whether a hold that counts is there, and the interface can serve it. */
bool member_is_wanted(const struct membership *member);
