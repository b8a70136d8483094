#include "mcastd/core/kernel/join.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/places.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/room.h"
#include "mcastd/core/sa/strays.h"

#include <errno.h>

/* The kernel gives up after 3.3 s. */
#define JOIN_DEADLINE (5 * SECOND)

/* The SA answered another program's join before it answered us, so only reordering has to pass. */
#define REORDERING SECOND

void join_send(struct core *core, struct membership *member)
{
	struct interface *interface = member->key.interface;
	struct join_order order = { member, *member_mgid(member), member->key.space,
				    member->state.send_only };
	int error;

	if (!member->is_stored)
		member_store(core, member);
	error = core->actions->join(core->context, &interface->link, &interface->edge, &order,
				    &member->ticket);
	if (error == EINVAL && interface_is_roce(interface)) {
		failure_of_join(core, member, error); /* of this address alone */
		return;
	}
	if (!error) {
		core->counters.joins++;
		member_apply(core, member, EVENT_JOIN_SENT);
	}
	readiness_note_join(core, interface, error);
}

void join_note_abandoned(struct core *core, const struct membership *member)
{
	if (member->state.kernel == KERNEL_JOINING && member_is_perishable(member))
		strays_suspect(core, member->key.interface);
}

static void fail_join(struct core *core, struct membership *member, int error)
{
	if (error == ETIME)
		core->abandoned_joins_end_at = core->now + KERNEL_PATIENCE;
	if (error != EINVAL)
		join_note_abandoned(core, member);
	member_change(core, member, EVENT_JOIN_FAILED);
	failure_of_join(core, member, error);
}

/* The kernel may answer from its cache, and never tells the MTU. */
static bool needs_check(const struct membership *member, const struct group_record *record)
{
	const struct member_state *state = &member->state;

	if (!interface_uses_sa(member->key.interface) || member->assignment)
		return false;
	if (state_has_set(state))
		return state->set != SET_GRANTED || member->history.attachment.mlid != record->mlid;
	return state->cache_is_old || member_is_perishable(member) || member_is_for_job(member);
}

static uint8_t known_mtu(const struct membership *member)
{
	const struct readiness *readiness = &member->key.interface->readiness;

	if (member->state.set == SET_GRANTED)
		return member->history.attachment.mtu;
	return member->key.space == SPACE_IPOIB && readiness->has_broadcast
		       ? readiness->broadcast.mtu
		       : 0;
}

void core_joined(struct core *core, struct membership *member, const struct ticket *ticket,
		 const struct group_record *record, uint8_t gid_index)
{
	struct interface *interface = member->key.interface;
	struct group_record completed = *record;
	bool must_check;

	if (ticket != member->ticket || member->state.kernel != KERNEL_JOINING)
		return;
	if (interface_is_roce(interface) && !gid_equal(&record->mgid, &member->key.mgid)) {
		member_change(core, member, EVENT_JOIN_FAILED);
		failure_wrong_roce_mode(core, member, &record->mgid);
		return;
	}
	if (!gid_equal(&record->mgid, member_mgid(member))) {
		fail_join(core, member,
			  EIO); /* a program's join of MGID 0 renamed the kernel's group */
		return;
	}
	must_check = needs_check(member, record);
	completed.mtu = known_mtu(member);
	pacer_joined(&interface->port->pacer, member->since, core->now);
	readiness_note_joined(interface);
	if (member->state.set != SET_GRANTED)
		room_note_grant(interface->port);
	history_adopt(member, &completed);
	member->history.attachment.gid_index = gid_index;
	member_change(core, member, must_check ? EVENT_JOINED_UNCHECKED : EVENT_JOINED);
	if (!must_check && !member->assignment)
		member_change(core, member, EVENT_CONFIRMED);
	member_review(core, member);
}

void core_join_error(struct core *core, struct membership *member, const struct ticket *ticket,
		     int error)
{
	if (ticket == member->old_ticket) {
		member_apply(core, member, EVENT_OLD_JOIN_LOST);
	} else if (member->state.kernel != KERNEL_JOINING) {
		member_change(core, member, EVENT_LOSS);
		readiness_note_loss(member->key.interface);
		member_review(core, member);
	} else {
		if (error == ETIMEDOUT) {
			pacer_unanswered(&member->key.interface->port->pacer);
			room_note_silence(core, member->key.interface->port);
		}
		fail_join(core, member, error);
	}
}

static struct membership *first_overdue(struct core *core, const struct membership_queue *queue,
					usec patience)
{
	struct membership *member = TAILQ_FIRST(queue);

	return member && core_is_due(core, member->since + patience) ? member : NULL;
}

void joins_run(struct core *core, struct interface *interface)
{
	struct membership *member;

	while ((member = first_overdue(core, &interface->queues[STEP_JOINING], JOIN_DEADLINE)))
		fail_join(core, member, ETIME);
	while ((member = first_overdue(core, &interface->queues[STEP_AWAIT_KERNEL], REORDERING)))
		member_apply(core, member, EVENT_GUARD_PASSED);
}
