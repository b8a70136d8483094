/*
 * Keeps the daemon's joins away from a defect of the kernel. When a join of MGID 0 is answered with
 * an MGID that the port's tree of groups has already, the tree is corrupted. Any program may join
 * MGID 0, so a link-local assigned MGID must be in that tree only while the SA has the group:
 *
 * - It is joined once the SA has shown it, and no answer that names it can be on its way.
 * - It is left once the SA has just answered, as the kernel keeps it until the leave is answered.
 * - A lost join is dropped at once, also one of an earlier run: see core->link_assigned_ended.
 */
#pragma once

#include "mcastd/core/model.h"

bool member_is_guarded(const struct membership *member);

/* The phase for a join or a leave that is due: READY, unless something has to go first. */
enum phase guard_join(struct membership *member, enum phase ready);
enum phase guard_leave(struct membership *member);

/* The caller reviews the group. */
void guard_answered(struct core *core, struct membership *member, enum errand errand,
		    const struct sa_reply *reply);

/* The membership has ended, or cannot be watched. */
void guard_note_end(struct core *core, struct membership *member);

void guards_run(struct core *core, struct interface *interface);
bool guards_delay_a_leave(const struct core *core);
