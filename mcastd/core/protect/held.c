#include "mcastd/core/protect/held.h"

#include "mcastd/core/member/table.h"
#include "mcastd/core/protect/revive.h"
#include "mcastd/core/protect/table.h"

/* A pin holds a carrier in place of a link-local assigned MGID. */
static const struct gid *programs_mgid(const struct membership *member)
{
	if (member->assignment)
		return &member->assignment->programs_mgid;
	return mgid_is_carrier(&member->key.mgid) ? &member->address.value : &member->key.mgid;
}

/* A cutoff of 0 is for a pin. Otherwise the group has a new MLID, which it is to keep. */
static struct protection *protect(struct core *core, const struct membership *member,
				  const struct gid *mgid, uint16_t mlid, usec cutoff)
{
	const struct interface *interface = member->key.interface;
	const struct attachment *had = &member->history.attachment;
	struct protection *protection = protection_find(interface->port, mgid, mlid);
	struct stored_protection kept = {
		.group = { .mgid = *mgid,
			   .mlid = mlid,
			   .pkey = interface->link.mapping.pkey,
			   .qkey = had->qkey,
			   .sl = had->sl,
			   .mtu = had->mtu,
			   .rate = had->rate },
		.carrier = interface->readiness.broadcast,
		.space = cutoff ? SPACE_UNSET : member->key.space,
		.cutoff = cutoff,
	};

	if (!protection)
		return protection_add(core, interface->port, &kept, PHASE_BEGIN);
	if (!protection_was_lost(protection))
		revive_begin(core, protection);
	return protection;
}

static bool serves_programs(const struct membership *member)
{
	FOR_EACH_DISTINCT_HOLD(hold, member)
		if (hold->holder->identity.kind != HOLDER_PROBES)
			return true;
	return false;
}

static void protect_old_mlid(struct core *core, struct membership *member)
{
	struct history *history = &member->history;
	bool is_gone = member->state.is_lost && !member->assignment && !history->has_moved;
	uint16_t mlid = is_gone ? history->confirmed_mlid : history->displaced_mlid;
	usec cutoff = is_gone && history->lost_at ? history->lost_at : core->now;

	history->displaced_mlid = 0;
	if (mlid >= MLID_FIRST && core_protects(core) && serves_programs(member) &&
	    !gid_is_zero(programs_mgid(member)) &&
	    port_has_programs(member->key.interface->port, cutoff))
		protect(core, member, programs_mgid(member), mlid, cutoff);
}

static bool lacks(const struct membership *member, uint16_t mlid)
{
	if (state_is_joined(&member->state) && member->history.attachment.mlid == mlid)
		return false;
	FOR_EACH_DISTINCT_HOLD(hold, member)
		if (hold->selection->terms.mlid == mlid)
			return true;
	return false;
}

/* Two interfaces, or two spaces, can have the same group. */
static bool port_lacks(const struct core *core, const struct membership *member, uint16_t mlid)
{
	struct membership_key key = member->key;

	TAILQ_FOREACH(key.interface, &core->interfaces, entry)
		for (key.space = SPACE_IPOIB; key.space <= SPACE_UDP; key.space++) {
			const struct membership *twin = member_find(core, &key);

			if (twin && key.interface->port == member->key.interface->port &&
			    lacks(twin, mlid))
				return true;
		}
	return false;
}

static void follow_pins(struct core *core, const struct membership *member)
{
	const struct port *port = member->key.interface->port;
	const struct gid *mgid = programs_mgid(member);
	struct protection *protection;

	if (port->protector->pinned)
		TAILQ_FOREACH(protection, &port->protector->protections, entry)
			if (protection->is_pinned && gid_equal(&protection->kept.group.mgid, mgid))
				protection_pin(
					core, protection,
					port_lacks(core, member, protection->kept.group.mlid));
	FOR_EACH_DISTINCT_HOLD(hold, member) {
		uint16_t mlid = hold->selection->terms.mlid;

		if (!mlid || !lacks(member, mlid))
			continue;
		protection = state_is_joined(&member->state) ? protect(core, member, mgid, mlid, 0)
							     : protection_find(port, mgid, mlid);
		if (protection)
			protection_pin(core, protection, true);
	}
}

void held_run(struct core *core)
{
	struct membership *member;

	while ((member = cursor_take(core->protection->memberships))) {
		if (!member->key.interface->port || member->key.interface->port->facts.is_roce)
			continue;
		protect_old_mlid(core, member);
		follow_pins(core, member);
		if (member->assignment && state_is_joined(&member->state))
			member->assignment->programs_mgid = member->assignment->mgid;
	}
}
