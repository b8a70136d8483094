#include "mcastd/core/sa/room.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/places.h"

/* An SA that limits a port drops the excess in silence, and goes on answering all else. */
#define SILENT_ROUNDS 3
#define LEAST_LIMIT 16
#define LIMIT_LIFE (600 * SECOND)
#define ROOM_FOR_IPOIB 16U

/* IPoIB's first tries after a restart, and its longest back-off. */
#define YIELD (2 * SECOND)
#define YIELD_IF_SHORT (20 * SECOND)

static bool is_at_own_limit(const struct core *core, const struct port *port)
{
	return core->settings.max_groups_per_port &&
	       port->room.groups >= core->settings.max_groups_per_port;
}

static bool is_at_sas_limit(const struct core *core, const struct port *port)
{
	return port->traits.group_limit && port->room.groups >= port->traits.group_limit &&
	       core->now < port->room.silent_at + LIMIT_LIFE;
}

bool port_has_room(const struct core *core, const struct port *port)
{
	return port->facts.is_roce ||
	       (!is_at_own_limit(core, port) && !is_at_sas_limit(core, port));
}

struct verdict room_verdict(const struct core *core, const struct port *port)
{
	unsigned limit = port->traits.group_limit;

	if (is_at_own_limit(core, port))
		return verdict_of(REASON_PORT_LIMIT,
				  "the daemon has %u groups on port %s:%u, which is all that "
				  "max-groups-per-port allows: leave some, or raise it",
				  core->settings.max_groups_per_port, port->facts.device,
				  port->facts.number);
	return verdict_of(
		REASON_PORT_LIMIT,
		"the SA answers port %s:%u, but ignores its joins past the daemon's %u "
		"groups and IPoIB's, as NVIDIA's sa_etm_max_num_mcgs makes it: raise that, "
		"or set max-groups-per-port = %u so that IPoIB has room",
		port->facts.device, port->facts.number, limit,
		limit - (unsigned)smaller(ROOM_FOR_IPOIB, limit / 2));
}

static unsigned joined_on(const struct core *core, const struct port *port)
{
	const struct interface *interface;
	size_t count = port->room.bearers;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface->port == port)
			count += interface->counts[STEP_JOINED];
	return (unsigned)count;
}

void room_note_silence(struct core *core, struct port *port)
{
	struct room *room = &port->room;
	unsigned joined = joined_on(core, port);

	if (joined < LEAST_LIMIT || port->heard_at <= room->silent_at)
		return;
	room->silent_at = core->now;
	pacer_unanswered(&port->pacer);
	if (++room->silent_rounds >= SILENT_ROUNDS)
		port->traits.group_limit = joined;
}

void room_note_grant(struct port *port)
{
	if (port->room.groups > port->traits.group_limit)
		port->traits.group_limit = 0;
	if (!port->traits.group_limit)
		port->room.silent_rounds = 0;
}

void room_reset(const struct core *core, struct port *port)
{
	struct room *room = &port->room;

	room->reset_at = core->now;
	room->yield_ends_at = NEVER;
	room->silent_rounds = 0;
	room->was_short = room->is_short || (room->was_short && room->is_yielding);
	room->is_short = false;
	room->is_yielding = true;
}

void room_run(struct core *core, struct interface *interface)
{
	struct port *port = interface->port;
	struct room *room = &port->room;

	if (!interface->counts[STEP_YIELD])
		return;
	if (room->yield_ends_at == NEVER && (port->heard_at || !interface_uses_sa(interface)))
		room->yield_ends_at = core->now + (room->was_short ? YIELD_IF_SHORT : YIELD);
	if (!core_is_due(core, room->yield_ends_at))
		return;
	room->is_yielding = false;
	FOR_EACH_SAFE(member, &interface->queues[STEP_YIELD], entry)
		member_review(core, member);
}
