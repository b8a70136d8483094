#include "mcastd/core/member/apply.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/kernel/join.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/mlid.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/strays.h"
#include "mcastd/core/topology.h"

struct want {
	bool any, full;
	bool urgent; /* a user or a job is waiting */
};

static struct want what_is_wanted(const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	struct want want = { 0 };

	if (!interface->port || interface->retired || interface->obstacle.reason || member->lost)
		return want;
	FOR_EACH_HOLD(hold, member) {
		if (!hold_counts(hold))
			continue;
		want.any = true;
		want.full |= !hold->selection->terms.send_only;
		want.urgent |= is_runtime(&hold->holder->identity);
	}
	return want;
}

bool member_is_wanted(const struct membership *member)
{
	return what_is_wanted(member).any;
}

void member_drop_old_ticket(struct core *core, struct membership *member)
{
	if (member->old_ticket)
		core->actions->leave(core->context, member->old_ticket);
	member->old_ticket = NULL;
}

static void set_ticket_aside(struct core *core, struct membership *member)
{
	if (member->ticket) {
		member_drop_old_ticket(core, member);
		member->old_ticket = member->ticket;
	}
	member->ticket = NULL;
	member->is_member = member->usable = member->stale = member->doubted = false;
}

void debt_add(struct core *core, struct interface *interface, const struct gid *mgid,
	      enum space space, bool send_only)
{
	struct membership *member =
		member_get(core, &(struct membership_key){ interface, *mgid, space, false });

	if (!member->is_member && !member->debt && member->phase != PHASE_JOINING) {
		member->debt = true;
		member->send_only = send_only;
		member_save(core, member);
	}
	if (member->is_member && member->send_only != send_only)
		member->debt = true; /* its leave would not end the other join state */
	/* What the SA said of the group before now may no longer be true. */
	if (member->debt && !member->is_member && (!member->holds || member->lost)) {
		member->suspect = member_is_perishable(member);
		member->guard = GUARD_UNSEEN;
		if (member->phase == PHASE_ASKING)
			member->outdated = true;
		else if (member->phase == PHASE_STRAYS)
			member_enter(core, member, PHASE_IDLE);
	}
	member_review(core, member);
}

void member_lose(struct core *core, struct membership *member)
{
	bool was_stale = member->stale;

	if (member->usable)
		member->lost_at = core->now;
	set_ticket_aside(core, member);
	guard_note_end(core, member);
	if (member_is_guarded(member))
		member_drop_old_ticket(core, member);
	member->has_set = false;
	member->errand = ERRAND_NONE;
	member->debt =
		!interface_is_roce(member->key.interface) && !gid_is_zero(member_mgid(member));
	if (member->assignment) {
		if (was_stale)
			assignment_give_up(core, member);
		assignment_lose(core, member);
	} else if (member_is_perishable(member)) {
		member->lost = member->suspect = true;
		member_save(core, member);
	}
}

void member_doubt_leave(struct core *core, struct membership *member)
{
	if (gid_is_zero(member_mgid(member))) {
		strays_suspect(core, member->key.interface); /* it has forgotten its MGID */
		return;
	}
	member->debt = true;
	member->suspect = !member->assignment && member_is_perishable(member);
}

void member_reset(struct core *core, struct membership *member)
{
	bool perishable = member_is_perishable(member);

	/* The kernel sends a join in flight again, which for an a01b MGID would be a blind retry.
	 */
	if (member->phase == PHASE_JOINING && perishable)
		join_cancel(core, member);
	if (member->phase == PHASE_LEAVING)
		member_doubt_leave(core, member);
	if (member->is_member || (perishable && (member->ticket || member->assignment)))
		member_lose(core, member);
	guard_note_end(core, member);
	if (perishable && member->debt && !member->assignment)
		member->suspect = true;
	if (member->phase == PHASE_JOINING || member->phase == PHASE_ASKING) {
		member->outdated = member->phase == PHASE_ASKING;
		member_show(core, member);
		return;
	}
	member->has_set = false;
	member->attempts = 0;
	member_set_verdict(member, NULL);
	member_resume(core, member);
}

static enum phase errand(struct membership *member, enum errand which)
{
	member->errand = (uint8_t)which;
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

static enum phase step_of_member(struct core *core, struct membership *member, struct want want)
{
	/* Leaving first would end an a01b group, so it stays a full member. */
	bool to_send_only = !want.full && !member->send_only && !member_is_perishable(member);

	/* In that order: OpenSM leaks a group whose last full member stays on as send-only. */
	if (!want.any || member->stale || to_send_only ||
	    (member->doubted && !interface_uses_sa(member->key.interface))) {
		if (member->usable && !want.any && member->holds)
			member->lost_at = core->now;
		member->usable = false;
		return guard_leave(member);
	}
	member->guard = GUARD_UNSEEN;
	if (member->errand == ERRAND_GUARD_LISTED)
		member->errand = ERRAND_NONE;
	if (member->doubted)
		return set_old_phase(want);
	if (member->errand)
		return PHASE_ERRAND;
	if (want.full && member->send_only) {
		set_ticket_aside(core, member);
		/* A reset may take the old ticket, and leave its state at the SA. */
		member->debt = !interface_is_roce(member->key.interface);
		member->send_only = false;
		member->has_set = true;
		member->set_outcome = SA_OK;
		return join_phase(want);
	}
	/* It is wanted again before its leave went out. A job's own reason means that it waits. */
	if (!member->usable && !(member->assignment && member->reason)) {
		if (member->assignment || interface_uses_sa(member->key.interface))
			return errand(member, ERRAND_CHECK);
		member_confirm(core, member);
	}
	return PHASE_JOINED;
}

static enum phase step_of_assignment(const struct core *core, struct membership *member,
				     struct want want)
{
	if (assignment_awaits_record(member))
		return PHASE_IDLE;
	if (assignment_errand(member))
		return errand(member, assignment_errand(member));
	if (!assignment_needs_set(member))
		return guard_join(member, join_phase(want));
	if (!gid_is_zero(member_mgid(member)))
		return set_old_phase(want);
	if (!member->wanted_mlid && core->settings.mlid_mode != MLID_OFF)
		return PHASE_PLACE;
	return PHASE_SET_NEW_URGENT;
}

static enum phase step_to_join(const struct core *core, struct membership *member, struct want want)
{
	/* The join state that the SA may still list comes first; a change of state follows. */
	if (!member->debt && !member->old_ticket)
		member->send_only = !want.full;
	if (member->phase == PHASE_BACKOFF || member->phase == PHASE_PAUSE ||
	    member->phase == PHASE_DIAGNOSE)
		return member->phase;
	if (member->assignment && assignment_lacks_umad(member))
		return PHASE_IDLE;
	if (member->errand)
		return PHASE_ERRAND;
	if (member->suspect)
		return errand(member, ERRAND_CHECK);
	if (member->assignment)
		return step_of_assignment(core, member, want);
	if (member->has_set || !mlid_needs_set(core, member))
		return guard_join(member, join_phase(want));
	if (!member->wanted_mlid && core->settings.mlid_mode != MLID_OFF)
		return PHASE_PLACE;
	if (member->generation)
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
static enum phase step_to_pay_debt(struct core *core, struct membership *member)
{
	struct interface *interface = member->key.interface;
	struct interface *heir =
		interface->retired && interface->port ? find_heir(core, interface) : NULL;
	bool needs_umad = member->suspect || member_stands_for_strays(member);

	if (heir)
		debt_add(core, heir, &member->key.mgid, member->key.space, member->send_only);
	if (heir || !interface->port || (interface->port->facts.umad_error && needs_umad)) {
		member->debt = false;
		return PHASE_IDLE;
	}
	if (member_stands_for_strays(member))
		return interface->retired || interface->obstacle.reason ? PHASE_IDLE : PHASE_STRAYS;
	if ((!interface->partition.present || interface->changed_partition) && !member->holds)
		return port_can_ask(interface->port) ? errand(member, ERRAND_DELETE) : PHASE_IDLE;
	if (interface->retired || interface->obstacle.reason)
		return PHASE_IDLE;
	if (member->phase == PHASE_BACKOFF || member->phase == PHASE_PAUSE)
		return member->phase;
	return member->suspect ? errand(member, ERRAND_CHECK) : guard_join(member, PHASE_JOIN);
}

/* A job's MGID is not its key, so its debt passes to a group that has that key. */
static void set_assignment_aside(struct core *core, struct membership *member)
{
	assignment_lose(core, member);
	if (!member->debt)
		return;
	member->debt = false;
	debt_add(core, member->key.interface, member_mgid(member), SPACE_UDP, member->send_only);
}

static enum phase next_step(struct core *core, struct membership *member)
{
	struct want want;

	if (member->suspect && member->holds && member->key.interface->port &&
	    member->key.interface->port->facts.umad_error && !member->lost) {
		member_lose(core, member); /* nothing can show that it is still the same group */
	}
	if (!member->key.interface->port && member->is_member)
		member_lose(core, member);
	want = what_is_wanted(member);
	if (!want.any)
		member->errand = ERRAND_NONE;
	if (member->assignment && assignment_must_withdraw(member, want.any))
		return errand(member, ERRAND_WITHDRAW);
	if (member->is_member)
		return step_of_member(core, member, want);
	if (want.any)
		return step_to_join(core, member, want);
	member->has_set = false;
	member_set_verdict(member, NULL);
	if (member->assignment && member->assignment->stage != STAGE_NONE)
		set_assignment_aside(core, member);
	return member->debt ? step_to_pay_debt(core, member) : PHASE_IDLE;
}

void member_review(struct core *core, struct membership *member)
{
	if (member->phase < PHASE_ASKING)
		member_enter(core, member, next_step(core, member));
	member_show(core, member);
	if (member->phase != PHASE_IDLE)
		return;
	member_drop_old_ticket(core, member);
	if (!member->lost)
		guard_note_end(core, member);
	if (!member->holds && !member->debt)
		member_destroy(core, member);
}

void member_resume(struct core *core, struct membership *member)
{
	member_enter(core, member, PHASE_IDLE);
	member_review(core, member);
}
