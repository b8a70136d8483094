#include "mcastd/core/join.h"

#include "mcastd/core/failure.h"
#include "mcastd/core/group.h"
#include "mcastd/core/guard.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/readiness.h"
#include "mcastd/core/strays.h"

#include <errno.h>

/* The kernel gives up after 3.3 s. */
#define JOIN_DEADLINE (5 * SECOND)

void attachment_adopt(struct group *group, const struct group_record *record)
{
	group->attachment.qkey = record->qkey;
	group->attachment.mlid = record->mlid;
	group->attachment.sl = record->sl;
	group->attachment.mtu = record->mtu;
	group->attachment.rate = record->rate;
}

void join_send(struct core *core, struct group *group)
{
	struct interface *interface = group->key.interface;
	int error;

	if (group->assignment || !group->saved)
		group_save(core, group);
	error = core->actions->join(core->context, group, group_mgid(group), group->send_only,
				    &group->ticket);
	if (error == EINVAL && interface_is_roce(interface)) {
		failure_of_join(core, group, error); /* of this address alone */
		return;
	}
	if (!error) {
		core->counters.joins++;
		interface->port->pacer.in_flight++;
		group_enter(core, group, PHASE_JOINING);
	}
	readiness_note_join(core, interface, error);
}

static void stop_waiting(struct core *core, struct group *group, bool answered)
{
	group->key.interface->port->pacer.in_flight--;
	group->guard = GUARD_UNSEEN;
	group_enter(core, group, PHASE_IDLE);
	/* The kernel goes on sending a join that is abandoned, also to a new SM. */
	if (!answered && group_is_perishable(group))
		strays_suspect(core, group->key.interface);
}

void join_cancel(struct core *core, struct group *group)
{
	stop_waiting(core, group, false);
}

static void drop_ticket(struct core *core, struct group *group)
{
	core->actions->leave(core->context, group->ticket);
	group->ticket = NULL;
}

void join_abandon(struct core *core, struct group *group)
{
	join_cancel(core, group);
	drop_ticket(core, group);
}

static bool is_for_job(const struct group *group)
{
	FOR_EACH_HOLD(hold, group)
		if (hold->selection->terms.job)
			return true;
	return false;
}

/* The kernel may answer from its cache, and never tells the MTU. */
static bool needs_check(const struct group *group, const struct group_record *record)
{
	if (!interface_uses_sa(group->key.interface))
		return false;
	if (group->has_set)
		return group->set_outcome != SA_OK || group->attachment.mlid != record->mlid;
	return group->cache_is_stale || group_is_perishable(group) || is_for_job(group);
}

static uint8_t known_mtu(const struct group *group)
{
	const struct readiness *readiness = &group->key.interface->readiness;

	if (group->has_set && group->set_outcome == SA_OK)
		return group->attachment.mtu;
	return group->key.space == SPACE_IPOIB && readiness->has_broadcast
		       ? readiness->broadcast.mtu
		       : 0;
}

static void note_answer(struct core *core, const struct group *group)
{
	struct interface *interface = group->key.interface;

	pacer_joined(&interface->port->pacer, group->since, core->now);
	readiness_note_joined(interface);
}

void core_joined(struct core *core, struct group *group, const struct ticket *ticket,
		 const struct group_record *record, uint8_t gid_index)
{
	bool check;
	uint8_t mtu;

	if (ticket != group->ticket || group->phase != PHASE_JOINING)
		return;
	if (interface_is_roce(group->key.interface) &&
	    !gid_equal(&record->mgid, &group->key.mgid)) {
		join_abandon(core, group);
		failure_wrong_roce_mode(core, group, &record->mgid);
		return;
	}
	check = needs_check(group, record);
	mtu = known_mtu(group);
	note_answer(core, group);
	stop_waiting(core, group, true);
	group_drop_old_ticket(core, group);
	group->member = true;
	group->debt = group->has_set = group->suspect = group->cache_is_stale = false;
	attachment_adopt(group, record);
	group->attachment.mtu = mtu;
	group->attachment.gid_index = gid_index;
	if (group->assignment || check)
		group->errand = ERRAND_CHECK;
	else if (group_is_wanted(group))
		group_confirm(core, group);
	group_review(core, group);
}

void core_join_error(struct core *core, struct group *group, const struct ticket *ticket, int error)
{
	if (ticket == group->old_ticket && group_is_guarded(group))
		group_drop_old_ticket(core, group);
	if (ticket != group->ticket)
		return;
	if (group->phase != PHASE_JOINING) {
		readiness_distrust(group->key.interface);
		group->outdated = group->phase == PHASE_ASKING;
		group_lose(core, group);
		group_review(core, group);
		return;
	}
	if (error == ETIMEDOUT)
		pacer_unanswered(&group->key.interface->port->pacer);
	stop_waiting(core, group, error == EINVAL);
	drop_ticket(core, group);
	failure_of_join(core, group, error);
}

void joins_expire(struct core *core, struct interface *interface)
{
	struct group *group;

	while ((group = TAILQ_FIRST(&interface->queues[PHASE_JOINING])) &&
	       core_is_due(core, group->since + JOIN_DEADLINE)) {
		join_abandon(core, group);
		failure_of_join(core, group, ETIME);
	}
}
