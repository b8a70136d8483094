#include "mcastd/core/machine.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/group.h"
#include "mcastd/core/guard.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/join.h"
#include "mcastd/core/mlid.h"
#include "mcastd/core/query.h"
#include "mcastd/core/readiness.h"
#include "mcastd/core/strays.h"

struct want {
	bool any, full;
	bool urgent; /* a user or a job is waiting */
};

static struct want what_is_wanted(const struct group *group)
{
	const struct interface *interface = group->key.interface;
	struct want want = { 0 };

	if (!interface->port || interface->retired || interface->obstacle.reason || group->lost)
		return want;
	FOR_EACH_HOLD(hold, group) {
		if (!hold_counts(hold))
			continue;
		want.any = true;
		want.full |= !hold->selection->terms.send_only;
		want.urgent |= holder_is_runtime(hold->holder);
	}
	return want;
}

bool group_is_wanted(const struct group *group)
{
	return what_is_wanted(group).any;
}

void group_drop_old_ticket(struct core *core, struct group *group)
{
	if (group->old_ticket)
		core->actions->leave(core->context, group->old_ticket);
	group->old_ticket = NULL;
}

static void set_ticket_aside(struct core *core, struct group *group)
{
	if (group->ticket) {
		group_drop_old_ticket(core, group);
		group->old_ticket = group->ticket;
	}
	group->ticket = NULL;
	group->member = group->usable = group->stale = group->doubted = false;
}

void debt_add(struct core *core, struct interface *interface, const struct gid *mgid,
	      enum space space, bool send_only)
{
	struct group *group =
		group_get(core, &(struct group_key){ interface, *mgid, space, false });

	if (!group->member && !group->debt && group->phase != PHASE_JOINING) {
		group->debt = true;
		group->send_only = send_only;
		group_save(core, group);
	}
	if (group->member && group->send_only != send_only)
		group->debt = true; /* its leave would not end the other join state */
	/* What the SA said of the group before now may no longer be true. */
	if (group->debt && !group->member && (!group->holds || group->lost)) {
		group->suspect = group_is_perishable(group);
		group->guard = GUARD_UNSEEN;
		if (group->phase == PHASE_ASKING)
			group->outdated = true;
		else if (group->phase == PHASE_STRAYS)
			group_enter(core, group, PHASE_IDLE);
	}
	group_review(core, group);
}

void group_lose(struct core *core, struct group *group)
{
	bool was_stale = group->stale;

	if (group->usable)
		group->lost_at = core->now;
	set_ticket_aside(core, group);
	guard_note_end(core, group);
	if (group_is_guarded(group))
		group_drop_old_ticket(core, group);
	group->has_set = false;
	group->errand = ERRAND_NONE;
	group->debt = !interface_is_roce(group->key.interface) && !gid_is_zero(group_mgid(group));
	if (group->assignment) {
		if (was_stale)
			assignment_give_up(core, group);
		assignment_lose(core, group);
	} else if (group_is_perishable(group)) {
		group->lost = group->suspect = true;
		group_save(core, group);
	}
}

void group_doubt_leave(struct core *core, struct group *group)
{
	if (gid_is_zero(group_mgid(group))) {
		strays_suspect(core, group->key.interface); /* it has forgotten its MGID */
		return;
	}
	group->debt = true;
	group->suspect = !group->assignment && group_is_perishable(group);
}

void group_reset(struct core *core, struct group *group)
{
	bool perishable = group_is_perishable(group);

	/* The kernel sends a join in flight again, which for an a01b MGID would be a blind retry.
	 */
	if (group->phase == PHASE_JOINING && perishable)
		join_cancel(core, group);
	if (group->phase == PHASE_LEAVING)
		group_doubt_leave(core, group);
	if (group->member || (perishable && (group->ticket || group->assignment)))
		group_lose(core, group);
	guard_note_end(core, group);
	if (perishable && group->debt && !group->assignment)
		group->suspect = true;
	if (group->phase == PHASE_JOINING || group->phase == PHASE_ASKING) {
		group->outdated = group->phase == PHASE_ASKING;
		group_show(core, group);
		return;
	}
	group->has_set = false;
	group->attempts = 0;
	group_set_verdict(group, NULL);
	group_resume(core, group);
}

static enum phase errand(struct group *group, enum errand which)
{
	group->errand = (uint8_t)which;
	return PHASE_ERRAND;
}

static enum phase join_phase(struct want want)
{
	return want.urgent ? PHASE_JOIN_URGENT : PHASE_JOIN;
}

static enum phase set_old_phase(struct want want)
{
	return want.urgent ? PHASE_SET_OLD_URGENT : PHASE_SET_OLD;
}

static enum phase step_of_member(struct core *core, struct group *group, struct want want)
{
	/* Leaving first would end an a01b group, so it stays a full member. */
	bool to_send_only = !want.full && !group->send_only && !group_is_perishable(group);

	/* In that order: OpenSM leaks a group whose last full member stays on as send-only. */
	if (!want.any || group->stale || to_send_only ||
	    (group->doubted && !interface_uses_sa(group->key.interface))) {
		if (group->usable && !want.any && group->holds)
			group->lost_at = core->now;
		group->usable = false;
		return guard_leave(group);
	}
	group->guard = GUARD_UNSEEN;
	if (group->errand == ERRAND_GUARD_LISTED)
		group->errand = ERRAND_NONE;
	if (group->doubted)
		return set_old_phase(want);
	if (group->errand)
		return PHASE_ERRAND;
	if (want.full && group->send_only) {
		set_ticket_aside(core, group);
		/* A reset may take the old ticket, and leave its state at the SA. */
		group->debt = !interface_is_roce(group->key.interface);
		group->send_only = false;
		group->has_set = true;
		group->set_outcome = SA_OK;
		return join_phase(want);
	}
	/* It is wanted again before its leave went out. A job's own reason means that it waits. */
	if (!group->usable && !(group->assignment && group->reason)) {
		if (group->assignment || interface_uses_sa(group->key.interface))
			return errand(group, ERRAND_CHECK);
		group_confirm(core, group);
	}
	return PHASE_JOINED;
}

static enum phase step_of_assignment(const struct core *core, struct group *group, struct want want)
{
	if (assignment_awaits_record(group))
		return PHASE_IDLE;
	if (assignment_errand(group))
		return errand(group, assignment_errand(group));
	if (!assignment_needs_set(group))
		return guard_join(group, join_phase(want));
	if (!gid_is_zero(group_mgid(group)))
		return set_old_phase(want);
	if (!group->wanted_mlid && core->settings.mlid_mode != MLID_OFF)
		return PHASE_PLACE;
	return PHASE_SET_NEW_URGENT;
}

static enum phase step_to_join(const struct core *core, struct group *group, struct want want)
{
	/* The join state that the SA may still list comes first; a change of state follows. */
	if (!group->debt && !group->old_ticket)
		group->send_only = !want.full;
	if (group->phase == PHASE_BACKOFF || group->phase == PHASE_PAUSE ||
	    group->phase == PHASE_DIAGNOSE)
		return group->phase;
	if (group->assignment && assignment_lacks_umad(group))
		return PHASE_IDLE;
	if (group->errand)
		return PHASE_ERRAND;
	if (group->suspect)
		return errand(group, ERRAND_CHECK);
	if (group->assignment)
		return step_of_assignment(core, group, want);
	if (group->has_set || !mlid_needs_set(core, group))
		return guard_join(group, join_phase(want));
	if (!group->wanted_mlid && core->settings.mlid_mode != MLID_OFF)
		return PHASE_PLACE;
	if (group->generation)
		return set_old_phase(want);
	return want.urgent ? PHASE_SET_NEW_URGENT : PHASE_SET_NEW;
}

static struct interface *find_heir(const struct core *core, const struct interface *old)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface_is_live(interface) && interface->port == old->port &&
		    interface->link.mapping.pkey == old->link.mapping.pkey)
			break;
	return interface;
}

/*
 * A umad Delete would cut off every program on the port, so a debt is paid by joining and leaving
 * through rdma_cm, once an interface can. A program keeps its groups when their interface goes, so
 * the Delete is sent only when the kernel has dropped them all: the P_Key has gone, or has left
 * the parent interface's place in the table.
 */
static enum phase step_to_pay_debt(struct core *core, struct group *group)
{
	struct interface *interface = group->key.interface;
	struct interface *heir =
		interface->retired && interface->port ? find_heir(core, interface) : NULL;
	bool needs_umad = group->suspect || group_stands_for_strays(group);

	if (heir)
		debt_add(core, heir, &group->key.mgid, group->key.space, group->send_only);
	if (heir || !interface->port || (interface->port->facts.umad_error && needs_umad)) {
		group->debt = false;
		return PHASE_IDLE;
	}
	if (group_stands_for_strays(group))
		return interface->retired || interface->obstacle.reason ? PHASE_IDLE : PHASE_STRAYS;
	if ((!interface->partition.present || interface->changed_partition) && !group->holds)
		return port_can_ask(interface->port) ? errand(group, ERRAND_DELETE) : PHASE_IDLE;
	if (interface->retired || interface->obstacle.reason)
		return PHASE_IDLE;
	if (group->phase == PHASE_BACKOFF || group->phase == PHASE_PAUSE)
		return group->phase;
	return group->suspect ? errand(group, ERRAND_CHECK) : guard_join(group, PHASE_JOIN);
}

/* A job's MGID is not its key, so its debt passes to a group that has that key. */
static void set_assignment_aside(struct core *core, struct group *group)
{
	assignment_lose(core, group);
	if (!group->debt)
		return;
	group->debt = false;
	debt_add(core, group->key.interface, group_mgid(group), SPACE_UDP, group->send_only);
}

static enum phase next_step(struct core *core, struct group *group)
{
	struct want want;

	if (group->suspect && group->holds && group->key.interface->port &&
	    group->key.interface->port->facts.umad_error && !group->lost) {
		group_lose(core, group); /* nothing can show that it is still the same group */
	}
	if (!group->key.interface->port && group->member)
		group_lose(core, group);
	want = what_is_wanted(group);
	if (!want.any)
		group->errand = ERRAND_NONE;
	if (group->assignment && assignment_must_withdraw(group, want.any))
		return errand(group, ERRAND_WITHDRAW);
	if (group->member)
		return step_of_member(core, group, want);
	if (want.any)
		return step_to_join(core, group, want);
	group->has_set = false;
	group_set_verdict(group, NULL);
	if (group->assignment && group->assignment->stage != STAGE_NONE)
		set_assignment_aside(core, group);
	return group->debt ? step_to_pay_debt(core, group) : PHASE_IDLE;
}

void group_review(struct core *core, struct group *group)
{
	if (group->phase < PHASE_ASKING)
		group_enter(core, group, next_step(core, group));
	group_show(core, group);
	if (group->phase != PHASE_IDLE)
		return;
	group_drop_old_ticket(core, group);
	if (!group->lost)
		guard_note_end(core, group);
	if (!group->holds && !group->debt)
		group_destroy(core, group);
}

void group_resume(struct core *core, struct group *group)
{
	group_enter(core, group, PHASE_IDLE);
	group_review(core, group);
}
