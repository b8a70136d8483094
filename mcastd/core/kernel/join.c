#include "mcastd/core/kernel/join.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/strays.h"
#include "mcastd/core/topology.h"

#include <errno.h>

/* The kernel gives up after 3.3 s. */
#define JOIN_DEADLINE (5 * SECOND)

void attachment_adopt(struct membership *member, const struct group_record *record)
{
	member->attachment.qkey = record->qkey;
	member->attachment.mlid = record->mlid;
	member->attachment.sl = record->sl;
	member->attachment.mtu = record->mtu;
	member->attachment.rate = record->rate;
}

void join_send(struct core *core, struct membership *member)
{
	struct interface *interface = member->key.interface;
	int error;

	if (member->assignment || !member->saved)
		member_save(core, member);
	error = core->actions->join(core->context, &interface->link, &interface->edge,
				    &(struct join_order){ member, *member_mgid(member),
							  member->key.space, member->send_only },
				    &member->ticket);
	if (error == EINVAL && interface_is_roce(interface)) {
		failure_of_join(core, member, error); /* of this address alone */
		return;
	}
	if (!error) {
		core->counters.joins++;
		interface->port->pacer.in_flight++;
		member_enter(core, member, PHASE_JOINING);
	}
	readiness_note_join(core, interface, error);
}

static void stop_waiting(struct core *core, struct membership *member, bool answered)
{
	member->key.interface->port->pacer.in_flight--;
	member->guard = GUARD_UNSEEN;
	member_enter(core, member, PHASE_IDLE);
	/* The kernel goes on sending a join that is abandoned, also to a new SM. */
	if (!answered && member_is_perishable(member))
		strays_suspect(core, member->key.interface);
}

void join_cancel(struct core *core, struct membership *member)
{
	stop_waiting(core, member, false);
}

static void drop_ticket(struct core *core, struct membership *member)
{
	core->actions->leave(core->context, member->ticket);
	member->ticket = NULL;
}

void join_abandon(struct core *core, struct membership *member)
{
	join_cancel(core, member);
	drop_ticket(core, member);
}

static bool is_for_job(const struct membership *member)
{
	FOR_EACH_HOLD(hold, member)
		if (hold->selection->terms.job)
			return true;
	return false;
}

/* The kernel may answer from its cache, and never tells the MTU. */
static bool needs_check(const struct membership *member, const struct group_record *record)
{
	if (!interface_uses_sa(member->key.interface))
		return false;
	if (member->has_set)
		return member->set_outcome != SA_OK || member->attachment.mlid != record->mlid;
	return member->cache_is_stale || member_is_perishable(member) || is_for_job(member);
}

static uint8_t known_mtu(const struct membership *member)
{
	const struct readiness *readiness = &member->key.interface->readiness;

	if (member->has_set && member->set_outcome == SA_OK)
		return member->attachment.mtu;
	return member->key.space == SPACE_IPOIB && readiness->has_broadcast
		       ? readiness->broadcast.mtu
		       : 0;
}

static void note_answer(struct core *core, const struct membership *member)
{
	struct interface *interface = member->key.interface;

	pacer_joined(&interface->port->pacer, member->since, core->now);
	readiness_note_joined(interface);
}

void core_joined(struct core *core, struct membership *member, const struct ticket *ticket,
		 const struct group_record *record, uint8_t gid_index)
{
	bool check;
	uint8_t mtu;

	if (ticket != member->ticket || member->phase != PHASE_JOINING)
		return;
	if (interface_is_roce(member->key.interface) &&
	    !gid_equal(&record->mgid, &member->key.mgid)) {
		join_abandon(core, member);
		failure_wrong_roce_mode(core, member, &record->mgid);
		return;
	}
	check = needs_check(member, record);
	mtu = known_mtu(member);
	note_answer(core, member);
	stop_waiting(core, member, true);
	member_drop_old_ticket(core, member);
	member->is_member = true;
	member->debt = member->has_set = member->suspect = member->cache_is_stale = false;
	attachment_adopt(member, record);
	member->attachment.mtu = mtu;
	member->attachment.gid_index = gid_index;
	if (member->assignment || check)
		member->errand = ERRAND_CHECK;
	else if (member_is_wanted(member))
		member_confirm(core, member);
	member_review(core, member);
}

void core_join_error(struct core *core, struct membership *member, const struct ticket *ticket,
		     int error)
{
	if (ticket == member->old_ticket && member_is_guarded(member))
		member_drop_old_ticket(core, member);
	if (ticket != member->ticket)
		return;
	if (member->phase != PHASE_JOINING) {
		readiness_distrust(member->key.interface);
		member->outdated = member->phase == PHASE_ASKING;
		member_lose(core, member);
		member_review(core, member);
		return;
	}
	if (error == ETIMEDOUT)
		pacer_unanswered(&member->key.interface->port->pacer);
	stop_waiting(core, member, error == EINVAL);
	drop_ticket(core, member);
	failure_of_join(core, member, error);
}

void joins_expire(struct core *core, struct interface *interface)
{
	struct membership *member;

	while ((member = TAILQ_FIRST(&interface->queues[PHASE_JOINING])) &&
	       core_is_due(core, member->since + JOIN_DEADLINE)) {
		join_abandon(core, member);
		failure_of_join(core, member, ETIME);
	}
}
