#include "mcastd/core/member/guard.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"

/* The SA answered that program before it answered us, so only reordering has to be allowed for. */
#define REORDERING SECOND

bool member_is_guarded(const struct membership *member)
{
	return mgid_is_link_assigned(member_mgid(member));
}

enum phase guard_join(struct membership *member, enum phase ready)
{
	/* An old ticket that is still there is a live one, so the tree has the MGID anyway. */
	if (!member_is_guarded(member) || member->guard == GUARD_PASSED || member->old_ticket ||
	    !interface_uses_sa(member->key.interface))
		return ready;
	if (member->guard == GUARD_LISTED)
		return PHASE_AWAIT_KERNEL;
	member->errand = member->guard == GUARD_EXISTS ? ERRAND_GUARD_LISTED : ERRAND_GUARD_EXISTS;
	return PHASE_ERRAND;
}

enum phase guard_leave(struct membership *member)
{
	if (!member_is_guarded(member) || member->guard == GUARD_PASSED ||
	    !interface_uses_sa(member->key.interface))
		return PHASE_LEAVE;
	member->errand = ERRAND_GUARD_LISTED;
	return PHASE_ERRAND;
}

void guard_answered(struct core *core, struct membership *member, enum errand errand,
		    const struct sa_reply *reply)
{
	bool is_absent = reply->outcome == SA_NO_RECORDS;

	if (errand == ERRAND_GUARD_LISTED)
		member->guard = member->is_member || is_absent ? GUARD_PASSED : GUARD_LISTED;
	else if (!is_absent)
		member->guard = GUARD_EXISTS;
	else if (member_is_wanted(member))
		member_lose(core, member);
	else
		member->debt = false;
}

void guard_note_end(struct core *core, struct membership *member)
{
	member->guard = GUARD_UNSEEN;
	if (member->errand == ERRAND_GUARD_LISTED)
		member->errand = ERRAND_NONE;
	core->link_assigned_ended |= member_is_guarded(member);
}

void guards_run(struct core *core, struct interface *interface)
{
	struct membership *member;

	while ((member = TAILQ_FIRST(&interface->queues[PHASE_AWAIT_KERNEL])) &&
	       core_is_due(core, member->since + REORDERING)) {
		member->guard = GUARD_PASSED;
		member_resume(core, member);
	}
}

static bool has_leaver(const struct membership_queue *queue)
{
	const struct membership *member;

	TAILQ_FOREACH(member, queue, entry)
		if (member->is_member && member->errand == ERRAND_GUARD_LISTED)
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
