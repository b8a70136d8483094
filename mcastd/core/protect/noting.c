#include "mcastd/core/protect/noting.h"

#include "mcastd/core/places.h"
#include "mcastd/core/protect/listing.h"
#include "mcastd/core/query.h"

/* A new program gets this long to join. */
#define SETTLING (300 * MS)
#define QUIET (600 * MS)
#define QUIET_FOR_CROWD SECOND
#define CROWD 4
#define QUIET_FOR_JOIN_STATES (2 * SECOND)
#define CALM (5 * SECOND)

/* Between queries while calls go on, and while programs keep coming. */
#define BUSY_INTERVAL (6 * SECOND)
#define CROWD_INTERVAL (30 * SECOND)

/* In the long run there is one query in this time, and so many can be saved up. */
#define QUERY_COST (5 * SECOND)
#define BURST_FOR_CALLS 6
#define BURST_FOR_PROGRAMS 12

/* For joins that wake nothing. */
#define ROUTINE_FIRST (15 * SECOND)
#define ROUTINE_WITH_GROUPS (60 * SECOND)
#define ROUTINE_LAST (300 * SECOND)
#define UMAD_WINDOW (60 * SECOND)

/* Each query has the SA scan all its groups. Ports with high LIDs, of large fabrics, ask later. */
#define ROUTINE_A_LID (50 * MS)
#define RESPITE_A_LID (5 * MS)
#define RESPITE_MAX (60 * SECOND)

static void stir(struct core *core, struct noting *noting, bool programs_changed)
{
	if (programs_changed && (!noting->changed_at || noting->changed_at + CALM < core->now)) {
		noting->is_leading = true;
		noting->dirty_since = 0;
	}
	if (programs_changed)
		noting->changed_at = core->now;
	if (!noting->dirty_since)
		noting->dirty_since = core->now;
	noting->stirred_at = core->now;
}

void noting_insist(struct core *core, struct port *port)
{
	port->protector->noting.must_ask = true;
	stir(core, &port->protector->noting, true);
}

/* A QP alone is no reason: MPI libraries have them with no multicast. It takes umad to join. */
void noting_take_census(struct core *core, struct port *port, bool is_first)
{
	struct protector *protector = port->protector;
	const struct census *census = &protector->census;
	struct noting *noting = &protector->noting;
	bool has_groups = protector->counts[PROTECTION_READY];
	bool umad_is_recent =
		census->umad_opened_at && census->umad_opened_at + UMAD_WINDOW > core->now;
	bool umad_is_news = census->umad_opened_at > noting->asked_at &&
			    (has_groups || noting->changed_at + UMAD_WINDOW > core->now);

	if (!census->count)
		return;
	if (census->saw_calls && census->has_ids)
		noting->called_at = core->now;
	if (census->gained_ids || (census->gained_qps && (is_first || umad_is_recent)) ||
	    (census->lost_some && has_groups))
		stir(core, noting, true);
	else if ((census->saw_calls && census->has_ids) || umad_is_news)
		stir(core, noting, false);
}

static usec routine_interval(const struct core *core, const struct protector *protector)
{
	bool has_groups = protector->count || protector->census.has_ids;

	return clamp(core->now - protector->noting.changed_at, ROUTINE_FIRST,
		     has_groups && !protector->noting.is_unanswered ? ROUTINE_WITH_GROUPS
								    : ROUTINE_LAST);
}

static usec time_of_quiet(const struct protector *protector, usec since)
{
	if (protector->is_stirring)
		return NEVER;
	return since + (protector->census.count >= CROWD ? QUIET_FOR_CROWD : QUIET);
}

/* A crowd of programs costs one query when the first arrives, and one when all have settled. */
static usec time_for_news(const struct protector *protector)
{
	const struct noting *noting = &protector->noting;
	usec when = time_of_quiet(protector, noting->stirred_at);

	if (noting->must_ask && noting->is_leading)
		return noting->dirty_since;
	when = smaller(when, larger(noting->asked_at, noting->changed_at) + BUSY_INTERVAL);
	when = smaller(when, noting->dirty_since + CROWD_INTERVAL);
	return larger(noting->is_leading ? 0 : when, noting->dirty_since + SETTLING);
}

static usec time_of_credit(const struct noting *noting, unsigned burst)
{
	return noting->paid_at - smaller(noting->paid_at, (burst - 1) * QUERY_COST);
}

static usec time_to_list(const struct protector *protector)
{
	const struct noting *noting = &protector->noting;
	usec when = noting->routine_at ? noting->routine_at : NEVER;

	if (noting->is_unanswered && !noting->is_leading)
		return when;
	if (noting->dirty_since)
		when = smaller(when, time_for_news(protector));
	return larger(when, time_of_credit(noting, noting->changed_at > noting->asked_at
							   ? BURST_FOR_PROGRAMS
							   : BURST_FOR_CALLS));
}

static void take_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct protector *protector = query->port->protector;
	struct noting *noting = &protector->noting;

	noting->query = NULL;
	/* A new SM's answer can overtake the news of it, and would look as if all had left. */
	if (reply->outcome == SA_ABORTED || core->actions->has_news(core->context)) {
		stir(core, noting, false);
		return;
	}
	noting->is_unanswered = reply->outcome > SA_NO_RECORDS;
	if (noting->is_unanswered)
		return;
	if (query->request.join_state) {
		noting->join_states_read_at = query->sent_at[0];
		listing_take_send_only(core, query->port, reply);
		return;
	}
	noting->must_ask &= noting->changed_at > query->sent_at[0];
	listing_take(core, query->port, reply, query->sent_at[0]);
}

static void ask(struct core *core, struct port *port, uint8_t join_state)
{
	struct noting *noting = &port->protector->noting;

	noting->paid_at = larger(noting->paid_at, core->now) + QUERY_COST;
	noting->needs_join_states &= !join_state;
	noting->query = query_start(
		core, port, QUERY_TABLE,
		&(struct sa_request){ .operation = SA_LIST_MEMBERSHIPS, .join_state = join_state },
		take_reply, NULL);
}

static usec end_of_respite(const struct port *port)
{
	return port->room.reset_at + smaller(port->facts.lid * RESPITE_A_LID, RESPITE_MAX);
}

static bool has_cause_to_ask(const struct core *core, const struct protector *protector)
{
	return protector->noting.must_ask || protector->count ||
	       (core_protects(core) && protector->census.count);
}

void noting_run(struct core *core, struct port *port)
{
	struct protector *protector = port->protector;
	struct noting *noting = &protector->noting;

	if (noting->query || !port_can_ask(port))
		return;
	if (!has_cause_to_ask(core, protector)) {
		*noting = (struct noting){ .paid_at = noting->paid_at };
		protector->excess = 0;
		return;
	}
	if (!noting->routine_at)
		noting->routine_at =
			core->now +
			core_jitter(core, clamp(port->facts.lid * ROUTINE_A_LID,
						routine_interval(core, protector), ROUTINE_LAST));
	if (core_is_due(core, larger(time_to_list(protector), end_of_respite(port)))) {
		noting->dirty_since = noting->routine_at = 0;
		noting->is_leading = false;
		noting->asked_at = core->now;
		ask(core, port, 0);
	} else if (noting->needs_join_states && !noting->dirty_since &&
		   core_is_due(core, larger(time_of_quiet(protector,
							  noting->asked_at + QUIET_FOR_JOIN_STATES),
					    time_of_credit(noting, BURST_FOR_CALLS)))) {
		ask(core, port, JOIN_SEND_ONLY);
	}
}
