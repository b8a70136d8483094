#include "mcastd/core/sa/debts.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/table.h"

#define MANY 8
#define INTERVAL (5 * SECOND)

static bool awaits_proof(const struct membership *member)
{
	return member->state.debt == DEBT_UNPROVEN && !member->state.kernel &&
	       member->state.next.question == QUESTION_CHECK && !member_is_perishable(member);
}

static void settle(struct core *core, struct interface *interface, const struct sa_table *listed)
{
	FOR_EACH_SAFE(member, &interface->queues[STEP_ASK], entry) {
		if (!awaits_proof(member) || member->since > listed->asked_at)
			continue;
		if (table_find(listed, &member->key.mgid))
			member_apply(core, member, EVENT_DEBT_PROVEN);
		else if (listed->asked_at >= core->abandoned_joins_end_at)
			member_apply(core, member, EVENT_DEBT_ENDED);
	}
}

static void take_memberships(struct core *core, const struct query *query,
			     const struct sa_reply *reply)
{
	struct interface *interface;
	struct sa_table *listed;

	query->port->debts_query = NULL;
	if (reply->outcome > SA_NO_RECORDS)
		return;
	listed = table_of(query, reply);
	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface->port == query->port && interface->partition.present)
			settle(core, interface, listed);
	table_release(listed);
}

void debts_run(struct core *core, struct interface *interface)
{
	struct port *port = interface->port;

	if (interface->counts[STEP_ASK] < MANY || port->debts_query ||
	    core->now < port->debts_asked_at + INTERVAL || !port_may_get_tables(port) ||
	    !awaits_proof(TAILQ_FIRST(&interface->queues[STEP_ASK])) ||
	    !readiness_allows(core, interface, STEP_ASK))
		return;
	port->debts_asked_at = core->now;
	port->debts_query = query_start(core, port, QUERY_TABLE,
					&(struct sa_request){ .operation = SA_LIST_MEMBERSHIPS },
					take_memberships, NULL);
}
