#include "mcastd/core/member/apply.h"

#include "mcastd/core/member/check.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/next.h"
#include "mcastd/core/member/status.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"

#include <stdarg.h>
#include <stdio.h>

PRINTF_LIKE(4)
static void tell(struct core *core, enum note note, const struct membership *member,
		 const char *format, ...)
{
	char text[512];
	va_list arguments;
	int length = snprintf(text, sizeof(text), "%s: %s: ", member->key.interface->link.name,
			      mgid_format(&member->key.mgid).text);

	va_start(arguments, format);
	vsnprintf(text + length, sizeof(text) - (size_t)length, format, arguments);
	va_end(arguments);
	core->actions->note(core->context, note, text);
}

static void drop_ticket(struct core *core, struct ticket **ticket)
{
	if (*ticket)
		core->actions->leave(core->context, *ticket);
	*ticket = NULL;
}

static void handle_tickets(struct core *core, struct membership *member, unsigned effects)
{
	if (effects & EFFECT_SET_TICKET_ASIDE && member->ticket) {
		drop_ticket(core, &member->old_ticket);
		member->old_ticket = member->ticket;
		member->ticket = NULL;
	}
	if (effects & EFFECT_DROP_OLD_TICKET)
		drop_ticket(core, &member->old_ticket);
	if (effects & EFFECT_DROP_TICKET)
		drop_ticket(core, &member->ticket);
}

static void pass_debt(struct core *core, const struct membership *member)
{
	struct membership_key key = { interface_heir(core, member->key.interface),
				      *member_mgid(member), member->key.space, false };

	member_owe(core, &key, member->state.send_only);
}

static bool may_have_other_mlid_stored(const struct core *core, const struct membership *member)
{
	return member->history.wanted_mlid != member->history.attachment.mlid ||
	       member_has_held_twin(core, member);
}

static void carry_out(struct core *core, struct membership *member, unsigned effects,
		      const struct circumstances *now)
{
	handle_tickets(core, member, effects);
	if (effects & EFFECT_BEGIN_OUTAGE)
		member->history.lost_at = core->now;
	if (effects & EFFECT_CLEAR_VERDICT)
		member_set_verdict(member, NULL);
	if (effects & EFFECT_OUTDATE_QUERY && member->query)
		member->query->is_outdated = true;
	if (effects & EFFECT_NOTE_END)
		core->lost_link_assigned |= now->is_guarded;
	if (effects & EFFECT_CONFIRM && may_have_other_mlid_stored(core, member))
		effects |= EFFECT_UPDATE_STORED;
	if (effects & EFFECT_CONFIRM && history_confirm(core, member)) {
		effects |= EFFECT_STORE;
		if (member->shown_state == STATE_JOINED || (member->holds && member->claims))
			feed_touch(core, member);
	}
	if (effects & EFFECT_STORE || (effects & EFFECT_UPDATE_STORED && member->is_stored))
		member_store(core, member);
	if (effects & EFFECT_PASS_DEBT)
		pass_debt(core, member);
	if (effects & EFFECT_REQUEUE)
		member_requeue(core, member, member->state.next);
}

/* A join in flight takes a place in its port's window. */
static void count_joins(const struct membership *member, const struct member_state *before)
{
	struct port *port = member->key.interface->port;

	if (before->kernel != KERNEL_JOINING && member->state.kernel == KERNEL_JOINING)
		port->pacer.in_flight++;
	else if (before->kernel == KERNEL_JOINING && member->state.kernel != KERNEL_JOINING)
		port->pacer.in_flight--;
}

static void count_room(const struct membership *member, const struct member_state *before)
{
	struct port *port = member->key.interface->port;

	if (port)
		port->room.groups = port->room.groups + state_takes_room(&member->state) -
				    state_takes_room(before);
}

static void transit(struct core *core, struct membership *member, enum event event,
		    const struct circumstances *now)
{
	struct member_state before = member->state;
	unsigned effects = state_apply(&member->state, event, now);

	count_joins(member, &before);
	count_room(member, &before);
	if (core->settings.logs_transitions)
		tell(core, NOTE_TRANSITION, member, "%s: %s -> %s", event_cause(event),
		     state_format(&before).text, state_format(&member->state).text);
	carry_out(core, member, effects, now);
}

static const char *find_fault(const struct membership *member, const struct circumstances *now)
{
	const struct member_state *state = &member->state;
	bool needs_ticket = state_is_member(state) || state->kernel == KERNEL_JOINING;

	if (needs_ticket != (member->ticket != NULL))
		return "it has a ticket exactly while the kernel has its join";
	if (state->is_asking != (member->query != NULL))
		return "it has a query exactly while it is asking";
	return state_fault(state, now);
}

static void check(struct core *core, struct membership *member, const struct circumstances *now)
{
	const char *fault = find_fault(member, now);

	if (!fault)
		return;
	core->counters.illegal_states++;
	tell(core, NOTE_ILLEGAL_STATE, member,
	     "the state '%s' breaks the rule that %s: starting afresh",
	     state_format(&member->state).text, fault);
	query_cancel(member->query);
	member->query = NULL;
	transit(core, member, EVENT_AFRESH, now);
}

void member_change(struct core *core, struct membership *member, enum event event)
{
	struct circumstances now = member_circumstances(core, member);

	transit(core, member, event, &now);
	check(core, member, &now);
}

static void enter(struct core *core, struct membership *member, struct next next)
{
	struct next from = member->state.next;

	state_enter(&member->state, next);
	if (next.step == from.step && next.is_urgent == from.is_urgent)
		return;
	member_requeue(core, member, from);
	if (core->settings.logs_transitions)
		tell(core, NOTE_TRANSITION, member, "next step: %s", step_name(next.step));
}

static void come_to_rest(struct core *core, struct membership *member,
			 const struct circumstances *now)
{
	if (member->state.is_kept)
		return;
	drop_ticket(core, &member->old_ticket);
	core->lost_link_assigned |= now->is_guarded && now->has_holds && !member->state.is_lost;
	if (now->has_holds)
		return;
	if (!member->state.debt) {
		member_destroy(core, member);
	} else if (member->history.generation) {
		member->history.generation =
			0; /* or a restart would look for holds to give it to */
		member_store(core, member);
	}
}

/* Once it has left the group that got a low MLID, it can be placed again. */
static void end_move(struct membership *member)
{
	const struct member_state *state = &member->state;

	if (!member->placement.must_move ||
	    (!member->claims && (state->kernel || state->debt || state->is_asking)))
		return;
	member->placement.must_move = false;
	if (!member->claims)
		member->history.wanted_mlid = 0;
}

void member_review(struct core *core, struct membership *member)
{
	struct circumstances now;
	enum event event;

	end_move(member);
	now = member_circumstances(core, member);
	while ((event = next_event(&member->state, &now))) {
		transit(core, member, event, &now);
		check(core, member, &now);
		now = member_circumstances(core, member);
	}
	enter(core, member, next_step(&member->state, &now));
	member_show(core, member);
	if (member->state.next.step == STEP_REST)
		come_to_rest(core, member, &now);
}

void member_apply(struct core *core, struct membership *member, enum event event)
{
	member_change(core, member, event);
	member_review(core, member);
}

void interface_review(struct core *core, const struct interface *interface)
{
	FOR_EACH_MEMBER(member, core)
		if (member->key.interface == interface)
			member_review(core, member);
}

void member_owe(struct core *core, const struct membership_key *key, bool send_only)
{
	struct membership *member = member_get(core, key);
	const struct member_state *state = &member->state;

	if (state_is_member(state)) {
		/* Its own leave would not end the other join state. */
		if (state->send_only != send_only)
			member_change(core, member, EVENT_MAY_BE_LISTED);
		member_review(core, member);
		return;
	}
	if (!state->debt && state->kernel != KERNEL_JOINING) {
		member_change(core, member, send_only ? EVENT_AS_SEND_ONLY : EVENT_AS_FULL);
		member_change(core, member, EVENT_MAY_BE_LISTED);
		member_store(core, member);
	}
	/* What the SA said of the group before now may no longer be true. */
	if (state->debt && (!member->holds || state->is_lost)) {
		member_change(core, member, EVENT_DEBT_DOUBTED);
		if (member->query)
			member->query->is_outdated = true;
	}
	member_review(core, member);
}
