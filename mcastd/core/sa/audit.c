#include "mcastd/core/sa/audit.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/topology.h"

#define RETRY_MIN (10 * SECOND)

/* The reply hides the join state, so each one that can include ours is asked for in turn. */
static const uint8_t join_states[] = { JOIN_FULL, JOIN_SEND_ONLY, JOIN_FULL | JOIN_SEND_ONLY };

static void doubt(struct core *core, struct membership *member)
{
	core->counters.silent_losses++;
	readiness_distrust(member->key.interface);
	if (member_is_perishable(member)) {
		member_lose(core, member);
	} else {
		member->doubted = true;
		member->usable = false;
		member->lost_at = core->now;
	}
	member_review(core, member);
}

static bool any_unseen(const struct core *core, const struct port *port, uint8_t join_state)
{
	FOR_EACH_MEMBER(member, core)
		if (member->unseen && member->key.interface->port == port &&
		    (member_join_state(member) & join_state))
			return true;
	return false;
}

static void tick_off(struct core *core, struct interface *interface,
		     const struct group_record *record, uint8_t join_state)
{
	for (enum space space = SPACE_IPOIB; space <= SPACE_UDP; space++) {
		struct membership *member = member_find(
			core, &(struct membership_key){ interface, record->mgid, space, false });

		if (member && (member_join_state(member) & join_state) &&
		    member->attachment.mlid == record->mlid)
			member->unseen = false;
	}
}

static query_handler take_memberships;

static void ask_from(struct core *core, struct port *port, size_t step)
{
	struct sa_request request = { .operation = SA_LIST_MEMBERSHIPS };

	for (; step < COUNT_OF(join_states); step++)
		if (any_unseen(core, port, join_states[step])) {
			request.join_state = join_states[step];
			port->audit_query = query_start(core, port, QUERY_TABLE, &request,
							take_memberships, NULL);
			return;
		}
	core->counters.audits++;
	FOR_EACH_MEMBER(member, core)
		if (member->unseen && member->key.interface->port == port)
			doubt(core, member);
}

static void take_memberships(struct core *core, const struct query *query,
			     const struct sa_reply *reply)
{
	uint8_t join_state = query->request.join_state;
	struct port *port = query->port;
	struct interface *interface;
	size_t step = 0;

	port->audit_query = NULL;
	if (reply->outcome != SA_OK && reply->outcome != SA_NO_RECORDS) {
		usec retry = larger(core->settings.audit_seconds * SECOND / 8, RETRY_MIN);

		port->audit_at = smaller(port->audit_at, core->now + core_jitter(core, retry));
		return;
	}
	TAILQ_FOREACH(interface, &core->interfaces, entry)
		for (size_t i = 0; interface->port == port && i < reply->count; i++)
			tick_off(core, interface, &reply->groups[i], join_state);
	while (step < COUNT_OF(join_states) && join_states[step] != join_state)
		step++;
	ask_from(core, port, step + 1);
}

static void begin(struct core *core, struct port *port)
{
	FOR_EACH_MEMBER(member, core) {
		if (member->key.interface->port != port)
			continue;
		member->unseen = member->phase == PHASE_JOINED && !member->assignment;
		if (member->assignment && member->phase == PHASE_JOINED)
			member->assignment->due_at = core->now;
	}
	core->moves++;
	ask_from(core, port, 0);
}

static bool holds_something(const struct core *core, const struct port *port)
{
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface->port == port && interface->counts[PHASE_JOINED])
			return true;
	return false;
}

void audit_run(struct core *core, struct port *port)
{
	usec interval = core->settings.audit_seconds * SECOND;

	if (port->audit_query || !port_can_ask(port))
		return;
	if (!interval || !holds_something(core, port)) {
		port->audit_at = 0;
		return;
	}
	if (!port->audit_at)
		port->audit_at = core->now + core_jitter(core, interval);
	if (!core_is_due(core, port->audit_at))
		return;
	port->audit_at = core->now + core_jitter(core, interval);
	begin(core, port);
}
