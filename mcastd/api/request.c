#include "mcastd/api/request.h"

#include "lib/client.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/rights.h"
#include "mcastd/core/holds/choice.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/edge/host.h"
#include "mcastd/edge/process.h"
#include "mcastd/state/journal.h"

struct request *request_begin(struct call *call, const struct task *task, struct identity who,
			      struct terms *terms)
{
	struct request *request = call_defer(call, task, sizeof(*request));
	bool until_exit = false;

	if (!parameter_terms(call, terms) || !parameter_flag(call, "noWait", &request->no_wait) ||
	    !parameter_flag(call, "untilExit", &until_exit) ||
	    !parameter_deadline(call, (usec)(DEFAULT_TIMEOUT * (double)SECOND)) ||
	    !rights_check_caller(call))
		return NULL;
	request->no_wait |= call->oneway;
	request->who = who;
	if (who.name) {
		snprintf(request->job_name, sizeof(request->job_name), "%s", who.name);
		request->who.name = request->job_name;
	}
	if (until_exit) {
		request->who.kind = HOLDER_PROCESS;
		request->who.pid = call->caller->pid;
	}
	return request;
}

static struct choice choose(struct daemon *daemon, const struct terms *terms)
{
	struct choice choice = choose_interface(&daemon->core, terms, NULL);

	if (choice.kind == CHOICE_FOUND && !choice.interface->obstacle.reason &&
	    !choice.interface->port->facts.umad_error)
		return choice;
	host_refresh(daemon);
	return choose_interface(&daemon->core, terms, NULL);
}

static bool check_interface(struct call *call, const struct interface *interface,
			    const struct terms *terms, const struct address *address)
{
	const char *rejection = interface_rejects(interface, terms, address);

	if (rejection)
		return call_fail(call, "refused", "%s: %s", interface->link.name, rejection);
	if (job_kind_is_assigned(terms->job) && interface->port &&
	    interface->port->facts.umad_error)
		return call_fail(call, "refused",
				 "an assigned group needs the daemon to have access to "
				 "umad (%s): see 'mcastctl doctor', or use a derived group",
				 strerror(interface->port->facts.umad_error));
	return true;
}

static bool add_part(struct call *call, const struct terms *given, const struct range *range)
{
	struct request *request = call->state;
	struct choice choice;
	struct terms terms;
	struct cause cause;

	if (!terms_for_address(given, &range->first, &terms, &cause))
		return call_invalid(call, "contradictory-choice", cause.text);
	choice = choose(call->daemon, &terms);
	if (choice.kind == CHOICE_AMBIGUOUS || choice.kind == CHOICE_CONTRADICTORY)
		return call_invalid(call,
				    choice.kind == CHOICE_AMBIGUOUS ? "ambiguous-choice"
								    : "contradictory-choice",
				    choice.why.detail);
	if (choice.kind == CHOICE_FOUND &&
	    !check_interface(call, choice.interface, &terms, &range->first))
		return false;
	/* The default may change, or become ambiguous, while the hold lasts. */
	if (choice.kind == CHOICE_FOUND && !terms.pkey)
		memcpy(terms.interface, choice.interface->link.name, sizeof(terms.interface));
	request->parts[request->part_count++] =
		(struct part){ selection_get(&call->daemon->core, &terms), *range };
	return true;
}

bool request_choose(struct call *call, const struct terms *terms, const struct range *ranges,
		    size_t count)
{
	struct request *request = call->state;

	request->parts = allocate(count, sizeof(*request->parts));
	for (size_t i = 0; i < count; i++)
		if (!add_part(call, terms, &ranges[i]))
			return false;
	return rights_check_room(call, request);
}

struct address request_address(const struct request *request, struct place at)
{
	return range_at(&request->parts[at.part].range, at.offset);
}

void request_advance(const struct request *request, struct place *at)
{
	if (++at->offset == request->parts[at->part].range.count)
		*at = (struct place){ at->part + 1, 0 };
}

bool request_hold(struct call *call)
{
	struct request *request = call->state;
	struct core *core = &call->daemon->core;
	struct holder *holder = holder_get(core, &request->who);
	struct cause cause;

	if (request->who.kind == HOLDER_PROCESS && !process_watch(call->daemon, holder, &cause)) {
		holder_tidy(core, holder);
		return call_fail(call, "system", "%s", cause.text);
	}
	for (struct place at = { 0 }; at.part < request->part_count;
	     request_advance(request, &at)) {
		struct address address = request_address(request, at);
		struct hold *hold = hold_get(core, holder, request->parts[at.part].selection,
					     &address, request->who.name ? (unsigned)at.part : 0);

		hold->waiters++;
		if (hold->member->shown_reason)
			failure_retry_now(core, hold->member);
	}
	request->has_holds = true;
	return journal_save_holder(call->daemon, holder, &cause) ||
	       call_fail(call, "cannot-save", "%s", cause.text);
}

struct hold *request_hold_at(const struct call *call, struct place at)
{
	const struct request *request = call->state;
	const struct core *core = &call->daemon->core;
	struct address address = request_address(request, at);
	const struct selection *selection = request->parts[at.part].selection;
	const struct membership *member = selection_member(core, selection, &address);

	if (member)
		FOR_EACH_HOLD(hold, member) {
			const struct identity *who = &hold->holder->identity;

			if (hold->selection == selection && who->kind == request->who.kind &&
			    who->uid == request->who.uid && who->pid == request->who.pid &&
			    !strcmp(who->name ? who->name : "", request->job_name))
				return hold;
		}
	return NULL;
}

bool request_is_settled(const struct call *call, const struct hold *hold)
{
	const struct request *request = call->state;

	return !hold || request->no_wait || call_is_late(call) ||
	       hold_status(hold).state == STATE_JOINED || hold_is_refused(hold);
}

struct status request_last_status(const struct call *call, const struct hold *hold)
{
	const struct request *request = call->state;
	struct status status = hold_status(hold);

	if (status.state != STATE_JOINING || request->no_wait)
		return status;
	if (port_is_unheard(&call->daemon->core, hold->member->key.interface->port))
		return (struct status){ STATE_FAILED, REASON_SA_TIMEOUT,
					"the SA has not answered: the subnet manager is stopped, "
					"starting or overloaded; check it with sminfo" };
	status.detail = "it was still being joined when the time ran out: raise --timeout, or use "
			"--no-wait";
	return status;
}

static void drop_replaced(struct core *core, struct request *request, const struct hold *kept)
{
	for (struct hold *hold = kept->member->holds, *next; hold; hold = next) {
		next = hold->next_of_member;
		if (hold != kept && hold->holder == kept->holder && !hold->waiters) {
			hold_drop(core, hold);
			request->is_unsaved = true;
		}
	}
}

void request_settle_next(struct call *call, bool keep)
{
	struct request *request = call->state;
	struct core *core = &call->daemon->core;
	struct hold *hold = request_hold_at(call, request->next);

	request_advance(request, &request->next);
	if (!hold)
		return;
	if (hold->waiters)
		hold->waiters--;
	if (keep) {
		hold->provisional = false;
		drop_replaced(core, request, hold);
	} else if (hold->provisional && !hold->waiters) {
		hold_drop(core, hold);
		request->is_unsaved = true;
	}
}

void request_end(struct call *call)
{
	struct request *request = call->state;
	struct core *core = &call->daemon->core;
	struct holder *holder;
	struct cause logged;

	while (request->has_holds && request->next.part < request->part_count)
		request_settle_next(call, false);
	holder = request->has_holds ? holder_find(core, &request->who) : NULL;
	if (holder && request->is_unsaved)
		journal_save_holder(call->daemon, holder, &logged);
	holder_tidy(core, holder);
	for (size_t i = 0; i < request->part_count; i++)
		selection_release(core, request->parts[i].selection);
	free(request->parts);
}
