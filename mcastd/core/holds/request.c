#include "mcastd/core/holds/request.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/failure.h"

#include <stdio.h>

struct request *request_begin(struct core *core, const struct identity *who)
{
	struct request *request = allocate(1, sizeof(*request));

	request->core = core;
	request->who = *who;
	if (who->name) {
		snprintf(request->name, sizeof(request->name), "%s", who->name);
		request->who.name = request->name;
	}
	return request;
}

void request_add(struct request *request, const struct terms *terms, const struct range *range)
{
	request->parts = grow(request->parts, request->part_count, sizeof(*request->parts));
	request->parts[request->part_count++] =
		(struct part){ selection_get(request->core, terms), *range };
	request->pending += range->count;
}

static bool is_same_kind(enum job_kind a, enum job_kind b)
{
	return a == b || (job_kind_is_assigned(a) && job_kind_is_assigned(b));
}

const struct hold *request_conflict(const struct request *request)
{
	const struct holder *holder = holder_find(request->core, &request->who);
	const struct hold *hold = holder ? TAILQ_FIRST(&holder->holds) : NULL;
	const struct selection *had = hold ? hold->selection : NULL;
	const struct selection *asked = request->parts[0].selection;

	if (had && is_same_kind(had->terms.job, asked->terms.job) &&
	    had->interface == asked->interface && had->terms.space == asked->terms.space)
		return NULL;
	return hold;
}

static void hurry(struct core *core, struct membership *member)
{
	failure_retry_now(core, member);
	if (member->assignment)
		assignment_hurry(core, member->assignment);
}

enum request_outcome request_hold(struct request *request, struct cause *cause)
{
	struct core *core = request->core;
	struct holder *holder = holder_get(core, &request->who);

	if (!holder_watch(core, holder, cause)) {
		holder_tidy(core, holder);
		return REQUEST_NO_PROCESS;
	}
	for (struct place at = { 0 }; at.part < request->part_count;
	     request_advance(request, &at)) {
		struct address address = request_address(request, at);
		struct hold *hold = hold_get(core, holder, request->parts[at.part].selection,
					     &address, request->who.name ? (unsigned)at.part : 0);

		hold->waiters++;
		if (hold->member->shown_reason)
			hurry(core, hold->member);
	}
	request->has_holds = true;
	return core->actions->store_holder(core->context, holder, cause) ? REQUEST_HELD
									 : REQUEST_NOT_STORED;
}

size_t request_pending(const struct request *request)
{
	return request->pending;
}

static bool is_requester(const struct request *request, const struct identity *who)
{
	return who->kind == request->who.kind && who->uid == request->who.uid &&
	       who->pid == request->who.pid && !strcmp(who->name ? who->name : "", request->name);
}

static struct hold *find_hold(const struct request *request, size_t ahead)
{
	const struct selection *selection;
	const struct membership *member;
	struct place at = request->next;
	struct address address;

	/* A job has one group in each part, and all are looked at in each turn. */
	if (request->pending == request->part_count - at.part)
		at.part += ahead;
	else
		while (ahead--)
			request_advance(request, &at);
	address = request_address(request, at);
	selection = request->parts[at.part].selection;
	member = selection_member(request->core, selection, &address);
	if (member)
		FOR_EACH_HOLD(hold, member)
			if (hold->selection == selection &&
			    is_requester(request, &hold->holder->identity))
				return hold;
	return NULL;
}

const struct hold *request_peek(const struct request *request, size_t ahead)
{
	return find_hold(request, ahead);
}

struct member_view request_next_unheld(const struct request *request)
{
	struct address address = request_address(request, request->next);
	struct membership_key key =
		selection_key(request->parts[request->next.part].selection, &address);

	return (struct member_view){
		.interface = key.interface,
		.key = key.mgid,
		.mgid = key.mgid,
		.address = address,
		.space = key.space,
		.is_job_assigned = key.is_job_assigned,
	};
}

static void drop_replaced(struct request *request, const struct hold *kept)
{
	for (struct hold *hold = kept->member->holds, *next; hold; hold = next) {
		next = hold->next_of_member;
		if (hold != kept && hold->holder == kept->holder && !hold->waiters) {
			hold_drop(request->core, hold);
			request->is_unstored = true;
		}
	}
}

void request_settle_next(struct request *request, bool keep)
{
	struct hold *hold = find_hold(request, 0);

	request_advance(request, &request->next);
	request->pending--;
	if (!hold)
		return;
	if (hold->waiters)
		hold->waiters--;
	if (keep) {
		hold->provisional = false;
		drop_replaced(request, hold);
	} else if (hold->provisional && !hold->waiters) {
		hold_drop(request->core, hold);
		request->is_unstored = true;
	}
}

bool request_commit(struct request *request, usec expires_at, struct cause *cause)
{
	struct core *core = request->core;
	struct holder *holder = holder_find(core, &request->who);
	bool *was_provisional = allocate(request->pending, sizeof(*was_provisional));
	usec old_expiry = holder->expires_at;
	bool is_stored;

	for (size_t i = 0; i < request->pending; i++) {
		struct hold *hold = find_hold(request, i);

		was_provisional[i] = hold->provisional;
		hold->provisional = false;
	}
	holder_expire_at(core, holder, expires_at);
	is_stored = core->actions->store_holder(core->context, holder, cause);
	if (!is_stored) {
		holder_expire_at(core, holder, old_expiry);
		for (size_t i = request->pending; i-- > 0;)
			find_hold(request, i)->provisional = was_provisional[i];
	}
	free(was_provisional);
	return is_stored;
}

void request_end(struct request *request)
{
	struct core *core = request->core;
	struct holder *holder;
	struct cause logged;

	while (request->has_holds && request->pending)
		request_settle_next(request, false);
	holder = request->has_holds ? holder_find(core, &request->who) : NULL;
	if (holder && request->is_unstored)
		core->actions->store_holder(core->context, holder, &logged);
	holder_tidy(core, holder);
	for (size_t i = 0; i < request->part_count; i++)
		selection_release(core, request->parts[i].selection);
	free(request->parts);
	free(request);
}

static bool is_being_tried(const struct membership *member)
{
	return member->state.next.step > STEP_BACK_OFF ||
	       (member->assignment && assignment_is_busy(member->assignment));
}

bool hold_is_refused(const struct hold *hold)
{
	const struct interface *interface = hold->member->key.interface;
	struct status status = hold_status(hold);

	if (status.state != STATE_FAILED || status.reason == REASON_SA_TIMEOUT)
		return status.state == STATE_LOST;
	if (!hold_counts(hold))
		return true;
	if (interface->trouble.reason)
		return interface->readiness.ask_at || !interface_uses_sa(interface);
	return !is_being_tried(hold->member);
}

bool hold_is_unheard(const struct core *core, const struct hold *hold)
{
	return port_is_unheard(core, hold->member->key.interface->port);
}
