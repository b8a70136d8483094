#include "mcastd/core/kernel/leave.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/mlid.h"

/* One query for each batch: about 1.03 requests a leave. */
#define BATCH 32

/* Without a query, a leave counts as done after this long and twice the SA's usual delay. */
#define SETTLE (20 * MS)

/* The SA keeps no count, so a leave also ends what a twin's Set has made for its coming join. */
static void undo_twins_sets(struct core *core, const struct membership *member)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct membership *twin = member_twin_on(core, interface, member);

		if (twin && twin->state.set == SET_GRANTED && !state_is_in_flight(&twin->state))
			member_apply(core, twin, EVENT_SET_UNDONE);
	}
}

static void send_leave(struct core *core, struct membership *member)
{
	core->counters.leaves++;
	undo_twins_sets(core, member);
	member_apply(core, member, EVENT_LEAVE_SENT);
}

static void finish_batch(struct core *core, const struct port *port, bool in_doubt)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (interface->port != port)
			continue;
		FOR_EACH_SAFE(member, &interface->queues[STEP_LEAVING], entry) {
			undo_twins_sets(core, member); /* a new one may have overtaken the leave */
			member_change(core, member, EVENT_LEAVE_DONE);
			if (in_doubt ||
			    (mlid_needs_proof_of_leave(member) && interface_uses_sa(interface))) {
				member_change(core, member, EVENT_MAY_BE_LISTED);
				member_change(core, member, EVENT_DEBT_DOUBTED);
			}
			member_review(core, member);
		}
	}
}

static void pass_barrier(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	query->port->leave_barrier = NULL;
	query->port->leave_at = 0;
	finish_batch(core, query->port, reply->outcome >= SA_SILENT);
}

/*
 * OpenSM has one queue for Sets and Deletes and another for Gets, so a Get would overtake the
 * leaves. Deleting a ServiceRecord that does not exist changes nothing, and waits its turn.
 */
static void send_barrier(struct core *core, const struct interface *interface)
{
	struct port *port = interface->port;
	struct sa_request request = {
		.operation = SA_DELETE_SERVICE,
		.service = { .owner = port->facts.gid, .pkey = interface->link.mapping.pkey },
	};

	port->leave_barrier = query_start(core, port, QUERY_SINGLE, &request, pass_barrier, NULL);
}

/* A group that is left for a better MLID is looked up next, and must be gone by then. */
static const struct interface *interface_with_move(const struct core *core, const struct port *port)
{
	const struct interface *interface;
	const struct membership *member;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		TAILQ_FOREACH(member, &interface->queues[STEP_LEAVING], entry)
			if (interface->port == port && member->placement.must_move &&
			    interface_uses_sa(interface))
				return interface;
	return NULL;
}

void leaves_run(struct core *core, struct port *port)
{
	struct interface *interface, *last = NULL;
	const struct interface *moving;
	unsigned sent = 0;

	if (port->leave_barrier || (port->leave_at && !core_is_due(core, port->leave_at)))
		return;
	if (port->leave_at && (moving = interface_with_move(core, port))) {
		send_barrier(core, moving);
		return;
	}
	if (port->leave_at)
		finish_batch(core, port, false);
	port->leave_at = 0;
	TAILQ_FOREACH(interface, &core->interfaces, entry)
		for (; interface->port == port && interface->counts[STEP_LEAVE] && sent < BATCH;
		     sent++) {
			send_leave(core, TAILQ_FIRST(&interface->queues[STEP_LEAVE]));
			last = interface;
		}
	if (sent == BATCH && interface_uses_sa(last))
		send_barrier(core, last);
	else if (sent)
		port->leave_at = core->now + SETTLE + 2 * port->pacer.delay;
}

static bool has_guarded_leave(const struct membership_queue *queue)
{
	const struct membership *member;

	TAILQ_FOREACH(member, queue, entry) {
		unsigned question =
			member->query ? member->query->purpose : member->state.next.question;

		if (state_is_member(&member->state) && question == QUESTION_GUARD_LISTED)
			return true;
	}
	return false;
}

bool leaves_are_pending(const struct interface *interface)
{
	return interface->counts[STEP_LEAVE] || interface->counts[STEP_LEAVING] ||
	       has_guarded_leave(&interface->queues[STEP_ASK]) ||
	       has_guarded_leave(&interface->queues[STEP_ASKING]);
}
