#include "mcastd/core/crowd.h"

#include "mcastd/core/places.h"

/* So many ports do not trouble an SA. Being first, they also give shared groups their old MLIDs. */
#define FIRST_LIDS 1024

/* An SA that has let IPoIB in this soon has no queue. */
#define PROMPT_RETURN (100 * MS)

/* The LID only says how large the fabric may be, so a wait is also in step with the outage. */
#define WAIT_AN_OUTAGE 4

/* IPoIB may be unable to join, and then the daemon has to find out why. */
#define TURNS_FOR_IPOIB 16
#define AFTERMATH (300 * SECOND)

static usec turn_of(const struct port *port)
{
	return (usec)(port->facts.lid - FIRST_LIDS) * TURN_A_LID;
}

static usec end_of_wait(const struct port *port, usec from)
{
	usec outage = from - port->room.reset_at;

	return outage < PROMPT_RETURN ? from
				      : from + smaller(WAIT_AN_OUTAGE * outage, turn_of(port));
}

static bool ipoib_is_joining(struct core *core, const struct port *port)
{
	struct interface *interface;
	bool has_some = false;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (interface->port != port || interface_is_blocked(interface))
			continue;
		if (!core->actions->probe(core->context, &interface->link, &interface->edge))
			return false;
		has_some = true;
	}
	return has_some;
}

static void look_at_ipoib(struct core *core, struct port *port)
{
	usec outage = core->now - port->room.reset_at;

	if (outage < TURNS_FOR_IPOIB * turn_of(port) && ipoib_is_joining(core, port))
		port->crowd.look_at = core->now + clamp(outage / 8, 10 * MS, SECOND);
	else
		port->crowd.first_turn_at =
			port->crowd.look_at ? end_of_wait(port, core->now) : core->now;
}

bool crowd_allows(struct core *core, struct port *port)
{
	struct crowd *crowd = &port->crowd;

	if (port->facts.lid <= FIRST_LIDS || !port->was_reset ||
	    core->now >= port->room.reset_at + AFTERMATH)
		return true;
	if (!crowd->first_turn_at && crowd->look_at <= core->now)
		look_at_ipoib(core, port);
	if (!core_is_due(core, crowd->first_turn_at ? crowd->first_turn_at : crowd->look_at))
		return false;
	return port->pacer.window > 1 || port->heard_at >= crowd->sent_at ||
	       core_is_due(core, end_of_wait(port, crowd->sent_at));
}
