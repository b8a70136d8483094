/* One turn of the core: what each port does next, and in which order. */
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/kernel/join.h"
#include "mcastd/core/kernel/leave.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/places.h"
#include "mcastd/core/protect/protect.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/ask.h"
#include "mcastd/core/sa/audit.h"
#include "mcastd/core/sa/debts.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/mlid.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/room.h"
#include "mcastd/core/sa/set.h"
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
	TAILQ_INIT(&core->assignments);
	TAILQ_INIT(&core->feed);
	TAILQ_INIT(&core->graveyard);
	TAILQ_INIT(&core->cursors);
	protect_open(core);
	return core;
}

void core_free(struct core *core)
{
	protect_close(core);
	holds_free(core);
	members_free(core);
	interfaces_free(core);
	ports_free(core);
	free(core->unplaced);
	free(core);
}

void core_set_time(struct core *core, usec now)
{
	core->now = now;
}

void core_set_calendar(struct core *core, usec offset)
{
	core->calendar_offset = offset;
}

bool core_lost_link_assigned(const struct core *core)
{
	return core->lost_link_assigned;
}

bool core_has_asked(const struct core *core)
{
	return core->last_query != core->last_query_in_run;
}

bool core_is_busy(const struct core *core)
{
	const struct assignment *assignment;
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface_count(interface, STEP_PAUSE, STEP_LEAVING) || interface->strays_query)
			return true;
	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (assignment_is_busy(assignment))
			return true;
	return protect_is_busy(core);
}

bool core_is_leaving(const struct core *core)
{
	const struct assignment *assignment;
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (leaves_are_pending(interface))
			return true;
	/* An owner withdraws its record first. */
	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (!assignment->member->holds && assignment->member->state.is_kept)
			return true;
	return false;
}

enum source { FROM_URGENT, FROM_USUAL, FROM_JOBS };

/* Only the request that creates a group can choose its MLID, so Sets for old ones go first. */
static const struct lane {
	enum step step;
	enum source source;
	void (*send)(struct core *core, struct membership *member);
} lanes[] = {
	{ STEP_SET_OLD, FROM_URGENT, set_send },  { STEP_SET_OLD, FROM_USUAL, set_send },
	{ STEP_ASK, FROM_JOBS, assignment_send }, { STEP_ASK, FROM_USUAL, ask_send },
	{ STEP_JOIN, FROM_URGENT, join_send },	  { STEP_SET_NEW, FROM_URGENT, set_send },
	{ STEP_JOIN, FROM_USUAL, join_send },	  { STEP_SET_NEW, FROM_USUAL, set_send },
};

static struct membership *first_in_lane(const struct core *core, const struct interface *interface,
					const struct lane *lane)
{
	if (lane->source == FROM_JOBS)
		return interface->waiting_jobs ? assignment_to_send(core, interface) : NULL;
	return TAILQ_FIRST(lane->source == FROM_URGENT ? &interface->urgent_queues[lane->step]
						       : &interface->queues[lane->step]);
}

/* While all slots wait for a slow SA, the joins of groups that have their MLIDs can go ahead. */
static bool may_overtake(const struct port *port, const struct lane *lane,
			 const struct membership *member)
{
	return lane->step == STEP_JOIN && port->pacer.latency && member->state.set == SET_GRANTED;
}

/* Returns whether to look for another. */
static bool send_request(struct core *core, struct port *port)
{
	struct interface *interface;
	bool lacks_slot = false;

	for (const struct lane *lane = lanes; lane < lanes + COUNT_OF(lanes); lane++)
		TAILQ_FOREACH(interface, &core->interfaces, entry) {
			struct membership *member = interface->port == port
							    ? first_in_lane(core, interface, lane)
							    : NULL;

			if (!member || !readiness_allows(core, interface, lane->step) ||
			    (lane->send == ask_send && port->debts_query))
				continue;
			if (lane->step != STEP_ASK && failure_lacks_room(core, member))
				return true;
			if (!core_is_due(core, pacer_next(&port->pacer, core->now)))
				return false;
			if (lane->step == STEP_JOIN && readiness_awaits_calm(core, interface))
				return false;
			if (lane->step != STEP_JOIN && !query_has_room(core, port))
				lacks_slot |= lane->step == STEP_SET_OLD;
			else if (!lacks_slot || may_overtake(port, lane, member)) {
				lane->send(core, member);
				return true;
			}
		}
	return false;
}

static void run_port(struct core *core, struct port *port)
{
	struct interface *interface;

	queries_run(core, port);
	protect_run_port(core, port);
	leaves_run(core, port);
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (interface->port != port)
			continue;
		joins_run(core, interface);
		failures_run(core, interface);
		readiness_run(core, interface);
		room_run(core, interface);
		debts_run(core, interface);
		mlids_place(core, interface);
	}
	audit_run(core, port);
	while (send_request(core, port))
		continue;
	protect_tidy_port(core, port);
}

static uint64_t activity(const struct core *core)
{
	return core->moves + core->last_query;
}

usec core_run(struct core *core)
{
	uint64_t before;

	/* A step can start work for one that has had its turn. The last pass sets the timers. */
	do {
		struct interface *interface;
		struct port *port;

		before = activity(core);
		core->wake_at = NEVER;
		holders_expire(core);
		assignments_run(core);
		protect_run(core);
		TAILQ_FOREACH(interface, &core->interfaces, entry)
			strays_run(core, interface);
		TAILQ_FOREACH(port, &core->ports, entry)
			run_port(core, port);
	} while (activity(core) != before);
	core->last_query_in_run = core->last_query;
	feed_bury(core);
	interfaces_collect(core);
	return core->wake_at;
}
