#include "mcastd/core/member/want.h"

#include "mcastd/core/places.h"

#define RESET_IS_RECENT (30 * SECOND)

bool hold_is_gated(const struct hold *hold)
{
	const struct partition *partition = &hold->member->key.interface->partition;

	return hold->selection->terms.require_full && partition->present && !partition->full;
}

bool hold_counts(const struct hold *hold)
{
	return !hold_is_gated(hold) && !link_rejects(&hold->member->key.interface->link,
						     &hold->selection->terms, &hold->address);
}

const struct terms *member_limits(const struct membership *member)
{
	static const struct terms none;

	FOR_EACH_DISTINCT_HOLD(hold, member)
		if (!is_runtime(&hold->holder->identity))
			return &hold->selection->terms;
	return member->holds ? &member->holds->selection->terms : &none;
}

static bool has_limits(const struct membership *member)
{
	const struct terms *limits = member_limits(member);

	return member->key.space == SPACE_UDP && (limits->rate || limits->mtu);
}

static uint16_t pin_of(const struct membership *member)
{
	uint16_t pin = 0;

	FOR_EACH_DISTINCT_HOLD(hold, member)
		if (hold->selection->terms.mlid && (!pin || !is_runtime(&hold->holder->identity)))
			pin = hold->selection->terms.mlid;
	return pin;
}

uint16_t member_wanted_mlid(const struct membership *member)
{
	uint16_t pin = pin_of(member);

	return pin ? pin : member->history.wanted_mlid;
}

bool member_keeps_mlid(const struct core *core, const struct membership *member)
{
	return core->settings.mlid_mode != MLID_OFF || member->claims || pin_of(member);
}

bool member_is_for_job(const struct membership *member)
{
	FOR_EACH_DISTINCT_HOLD(hold, member)
		if (hold->selection->terms.job)
			return true;
	return false;
}

/* Someone who waits for a group is held back only if there was not room for all before. */
static bool must_yield(const struct core *core, const struct membership *member, bool is_urgent)
{
	const struct port *port = member->key.interface->port;

	return port && port->room.is_yielding && (port->room.was_short || !is_urgent) &&
	       (core->now < port->room.reset_at + RESET_IS_RECENT ||
		member->state.next.step == STEP_YIELD);
}

struct circumstances member_circumstances(const struct core *core, const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	bool keeps_mlids = member_keeps_mlid(core, member);
	struct circumstances now = {
		.has_holds = member->holds || member->claims,
		.has_port = interface->port,
		.is_roce = interface_is_roce(interface),
		.is_blocked = interface_is_blocked(interface),
		.has_umad = interface->port && !interface->port->facts.umad_error,
		.can_ask = port_can_ask(interface->port),
		.uses_sa = interface_uses_sa(interface),
		.may_hear_sa = port_can_ask(interface->port) && !interface->readiness.bypass_works,
		.has_heir = interface->retired && interface_heir(core, interface),
		.lacks_pkey = !interface->partition.present && interface->port &&
			      !interface->port->facts.pkey_error,
		.is_perishable = member_is_perishable(member),
		.is_guarded = mgid_is_link_assigned(member_mgid(member)),
		.is_lent = member->assignment,
		.needs_set = keeps_mlids || has_limits(member),
		.needs_mlid = keeps_mlids && !member->history.wanted_mlid && !pin_of(member),
		.was_joined = member->history.generation || member->claims,
		.has_old_ticket = member->old_ticket,
		.has_reason = member->detail,
	};

	now.is_wanted = now.is_urgent = member->claims && !now.is_blocked;
	now.wants_full = now.is_wanted && member->full_claims;
	FOR_EACH_DISTINCT_HOLD(hold, member) {
		if (now.is_blocked || member->placement.must_move || !hold_counts(hold))
			continue;
		now.is_wanted = true;
		now.wants_full |= !hold->selection->terms.send_only;
		now.is_urgent |= is_runtime(&hold->holder->identity);
	}
	now.must_yield = !now.was_joined && must_yield(core, member, now.is_urgent);
	return now;
}

bool member_is_wanted(const struct core *core, const struct membership *member)
{
	return !member->state.is_lost && member_circumstances(core, member).is_wanted;
}
