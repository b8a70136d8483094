#include "mcastd/core/kernel/leave.h"

#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/topology.h"

/* One query for each batch: about 1.03 requests a leave. */
#define BATCH 32

/* Without a query, a leave counts as done after this long and twice the SA's usual delay. */
#define SETTLE (20 * MS)

static void finish_batch(struct core *core, const struct port *port, bool in_doubt)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (interface->port != port)
			continue;
		FOR_EACH_SAFE(member, &interface->queues[PHASE_LEAVING], entry) {
			if (in_doubt)
				member_doubt_leave(core, member);
			member_resume(core, member);
		}
	}
}

static void pass_barrier(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	query->port->leave_barrier = NULL;
	query->port->leave_at = 0;
	finish_batch(core, query->port, reply->outcome >= SA_SILENT);
}

static void leave(struct core *core, struct membership *member)
{
	member_drop_old_ticket(core, member);
	core->actions->leave(core->context, member->ticket);
	core->counters.leaves++;
	member->ticket = NULL;
	member->is_member = false;
	member->errand = ERRAND_NONE;
	member_enter(core, member, PHASE_LEAVING);
	guard_note_end(core, member);
	if (member->assignment) {
		assignment_lose(core, member);
	} else if (member_is_perishable(member)) {
		member->suspect = member->debt;
		member->lost |= member->holds != NULL;
		if (member->lost)
			member_save(core, member);
	}
	member->stale = member->doubted = false;
	member_show(core, member);
}

/*
 * OpenSM has one queue for Sets and Deletes and another for Gets, so a Get would overtake the
 * leaves. Deleting a ServiceRecord that does not exist changes nothing, and waits its turn.
 */
static struct sa_request barrier_request(const struct interface *interface)
{
	return (struct sa_request){
		.operation = SA_DELETE_SERVICE,
		.service = { .owner = interface->port->facts.gid,
			     .pkey = interface->link.mapping.pkey },
	};
}

void leaves_run(struct core *core, struct port *port)
{
	struct interface *interface, *last = NULL;
	unsigned sent = 0;

	if (port->leave_barrier || (port->leave_at && !core_is_due(core, port->leave_at)))
		return;
	if (port->leave_at)
		finish_batch(core, port, false);
	port->leave_at = 0;
	TAILQ_FOREACH(interface, &core->interfaces, entry)
		for (; interface->port == port && interface->counts[PHASE_LEAVE] && sent < BATCH;
		     sent++) {
			leave(core, TAILQ_FIRST(&interface->queues[PHASE_LEAVE]));
			last = interface;
		}
	if (sent == BATCH && interface_uses_sa(last)) {
		struct sa_request request = barrier_request(last);

		port->leave_barrier =
			query_start(core, port, QUERY_SINGLE, &request, pass_barrier, NULL);
	} else if (sent) {
		port->leave_at = core->now + SETTLE + 2 * port->pacer.delay;
	}
}
