/* One turn of the core: what each port does next, and in which order. */
#include "mcastd/core/model.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/kernel/join.h"
#include "mcastd/core/kernel/leave.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/ask.h"
#include "mcastd/core/sa/audit.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/mlid.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/strays.h"
#include "mcastd/core/topology.h"

struct core *core_new(const struct core_actions *actions, void *context, uint64_t seed)
{
	struct core *core = allocate(1, sizeof(*core));

	*core = (struct core){
		.actions = actions,
		.context = context,
		.random = seed,
		.next_expiry = NEVER,
	};
	TAILQ_INIT(&core->ports);
	TAILQ_INIT(&core->interfaces);
	TAILQ_INIT(&core->selections);
	TAILQ_INIT(&core->assignments);
	TAILQ_INIT(&core->feed);
	TAILQ_INIT(&core->graveyard);
	TAILQ_INIT(&core->cursors);
	return core;
}

void core_free(struct core *core)
{
	holds_free(core);
	members_free(core);
	interfaces_free(core);
	free(core);
}

void core_set_time(struct core *core, usec now)
{
	core->now = now;
}

bool core_lost_link_assigned(const struct core *core)
{
	return core->link_assigned_ended;
}

bool core_has_news(const struct core *core)
{
	return core->last_query != core->last_query_in_run;
}

static bool any_interface_has(const struct core *core, enum phase first, enum phase last)
{
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface_count(interface, first, last))
			return true;
	return false;
}

bool core_is_busy(const struct core *core)
{
	return any_interface_has(core, PHASE_PAUSE, PHASE_LEAVING);
}

bool core_is_leaving(const struct core *core)
{
	const struct assignment *assignment;

	/* An owner withdraws its record first. */
	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (!assignment->member->holds && assignment->published)
			return true;
	return guards_delay_a_leave(core) || any_interface_has(core, PHASE_LEAVE, PHASE_LEAVE) ||
	       any_interface_has(core, PHASE_LEAVING, PHASE_LEAVING);
}

static struct membership *next_to_send(struct core *core, const struct port *port)
{
	struct interface *interface;

	for (enum phase phase = PHASE_SET_OLD_URGENT; phase <= PHASE_SET_NEW; phase++)
		TAILQ_FOREACH(interface, &core->interfaces, entry)
			if (interface->port == port && interface->counts[phase] &&
			    readiness_allows(core, interface, phase))
				return TAILQ_FIRST(&interface->queues[phase]);
	return NULL;
}

static void send_requests(struct core *core, struct port *port)
{
	struct membership *member;

	while ((member = next_to_send(core, port)) &&
	       core_is_due(core, pacer_next(&port->pacer, core->now))) {
		if (member->phase == PHASE_ERRAND)
			errand_send(core, member);
		else if (member->phase == PHASE_JOIN || member->phase == PHASE_JOIN_URGENT)
			join_send(core, member);
		else
			mlid_send_set(core, member);
	}
}

static void run_port(struct core *core, struct port *port)
{
	struct interface *interface;

	queries_run(core, port);
	leaves_run(core, port);
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (interface->port != port)
			continue;
		joins_expire(core, interface);
		failures_run(core, interface);
		guards_run(core, interface);
		readiness_run(core, interface);
		mlids_place(core, interface);
		strays_run(core, interface);
	}
	audit_run(core, port);
	send_requests(core, port);
}

static uint64_t activity(const struct core *core)
{
	return core->moves + core->last_query;
}

usec core_run(struct core *core)
{
	uint64_t before;

	/* One step can start work for a step that has had its turn; the last pass sets the timers.
	 */
	do {
		struct port *port;

		before = activity(core);
		core->wake_at = NEVER;
		holders_expire(core);
		assignments_run(core);
		TAILQ_FOREACH(port, &core->ports, entry)
			run_port(core, port);
	} while (activity(core) != before);
	core->last_query_in_run = core->last_query;
	feed_bury(core);
	interfaces_collect(core);
	return core->wake_at;
}
