#include "mcastd/core/guard.h"

#include "mcastd/core/group.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"
#include "mcastd/core/readiness.h"

/* The SA answered that program before it answered us, so only reordering has to be allowed for. */
#define REORDERING SECOND

bool group_is_guarded(const struct group *group)
{
	return mgid_is_link_assigned(group_mgid(group));
}

enum phase guard_join(struct group *group, enum phase ready)
{
	/* An old ticket that is still there is a live one, so the tree has the MGID anyway. */
	if (!group_is_guarded(group) || group->guard == GUARD_PASSED || group->old_ticket ||
	    !interface_uses_sa(group->key.interface))
		return ready;
	if (group->guard == GUARD_LISTED)
		return PHASE_AWAIT_KERNEL;
	group->errand = group->guard == GUARD_EXISTS ? ERRAND_GUARD_LISTED : ERRAND_GUARD_EXISTS;
	return PHASE_ERRAND;
}

enum phase guard_leave(struct group *group)
{
	if (!group_is_guarded(group) || group->guard == GUARD_PASSED ||
	    !interface_uses_sa(group->key.interface))
		return PHASE_LEAVE;
	group->errand = ERRAND_GUARD_LISTED;
	return PHASE_ERRAND;
}

void guard_answered(struct core *core, struct group *group, enum errand errand,
		    const struct sa_reply *reply)
{
	bool is_absent = reply->outcome == SA_NO_RECORDS;

	if (errand == ERRAND_GUARD_LISTED)
		group->guard = group->member || is_absent ? GUARD_PASSED : GUARD_LISTED;
	else if (!is_absent)
		group->guard = GUARD_EXISTS;
	else if (group_is_wanted(group))
		group_lose(core, group);
	else
		group->debt = false;
}

void guard_note_end(struct core *core, struct group *group)
{
	group->guard = GUARD_UNSEEN;
	if (group->errand == ERRAND_GUARD_LISTED)
		group->errand = ERRAND_NONE;
	core->link_assigned_ended |= group_is_guarded(group);
}

void guards_run(struct core *core, struct interface *interface)
{
	struct group *group;

	while ((group = TAILQ_FIRST(&interface->queues[PHASE_AWAIT_KERNEL])) &&
	       core_is_due(core, group->since + REORDERING)) {
		group->guard = GUARD_PASSED;
		group_resume(core, group);
	}
}

static bool has_leaver(const struct group_queue *queue)
{
	const struct group *group;

	TAILQ_FOREACH(group, queue, entry)
		if (group->member && group->errand == ERRAND_GUARD_LISTED)
			return true;
	return false;
}

bool guards_delay_a_leave(const struct core *core)
{
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (has_leaver(&interface->queues[PHASE_ERRAND]) ||
		    has_leaver(&interface->queues[PHASE_ASKING]))
			return true;
	return false;
}
