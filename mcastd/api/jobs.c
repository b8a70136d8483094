/* Alloc, Lookup and Release: a job's groups are held all together or not at all. */
#include "mcastd/api/group_json.h"
#include "mcastd/api/leave.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/request.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/state/journal.h"
#include "mcastd/wants.h"

#define USUAL_TTL_SECONDS 86400
#define TTL_SECONDS_MAX (10 * 365 * 86400)

static struct hold *job_hold(const struct call *call, size_t index)
{
	return request_hold_at(call, (struct place){ index, 0 });
}

static bool is_met(const struct call *call, const struct hold *hold)
{
	const struct request *request = call->state;

	return hold && (request->no_wait || hold_status(hold).state == STATE_JOINED);
}

/* The group that decides a failure, or else the first that is waited for, or else the count. */
static size_t first_unmet(const struct call *call)
{
	const struct request *request = call->state;
	size_t waiting = request->part_count;

	for (size_t i = request->part_count; i-- > 0;) {
		const struct hold *hold = job_hold(call, i);

		if (is_met(call, hold))
			continue;
		if (request_is_settled(call, hold))
			return i;
		waiting = i;
	}
	return waiting;
}

static bool is_decided(struct call *call)
{
	const struct request *request = call->state;
	size_t unmet = first_unmet(call);

	return unmet == request->part_count || request_is_settled(call, job_hold(call, unmet));
}

static bool commit(struct call *call)
{
	struct request *request = call->state;
	struct holder *holder = job_hold(call, 0)->holder;
	usec old_expiry = holder->expires_at;
	bool was_provisional[JOB_GROUPS_MAX];
	struct cause cause;

	for (size_t i = 0; i < request->part_count; i++) {
		was_provisional[i] = job_hold(call, i)->provisional;
		job_hold(call, i)->provisional = false;
	}
	holder_expire_at(&call->daemon->core, holder,
			 request->ttl ? call->daemon->core.now + request->ttl : NEVER);
	if (journal_save_holder(call->daemon, holder, &cause))
		return true;
	holder_expire_at(&call->daemon->core, holder, old_expiry);
	for (size_t i = request->part_count; i-- > 0;)
		job_hold(call, i)->provisional = was_provisional[i];
	return call_fail(call, "cannot-save", "%s", cause.text);
}

static void decide(struct call *call)
{
	struct request *request = call->state;
	size_t unmet = first_unmet(call);
	const struct hold *hold = unmet < request->part_count ? job_hold(call, unmet) : NULL;

	if (hold) {
		struct status status = request_last_status(call, hold);

		call_fail(call, status.reason ? reason_name(status.reason) : "timeout", "%s",
			  status.detail);
	} else if (unmet < request->part_count) {
		call_fail(call, "timeout", "the job was released before its groups were joined");
	} else if (commit(call)) {
		for (size_t i = 0; i < request->part_count; i++) {
			request_settle_next(call, true);
			hold = job_hold(call, i);
			hold_json(call_item(call), hold, hold_status(hold), false);
		}
		call_end_list(call, NULL);
	}
}

static bool is_same_kind(enum job_kind a, enum job_kind b)
{
	return a == b || (job_kind_is_assigned(a) && job_kind_is_assigned(b));
}

/* Replacing a running job's groups would cut it off. */
static bool check_compatible(struct call *call)
{
	const struct request *request = call->state;
	const struct holder *holder = holder_find(&call->daemon->core, &request->who);
	const struct hold *hold = holder ? TAILQ_FIRST(&holder->holds) : NULL;
	const struct selection *selection = request->parts[0].selection;

	if (!hold || (is_same_kind(hold->selection->terms.job, selection->terms.job) &&
		      hold->selection->interface == selection->interface &&
		      hold->selection->terms.space == selection->terms.space))
		return true;
	return call_fail(call, "job-exists",
			 "job '%s' already has %s groups in the %s space on %s: "
			 "release it first, or ask for the same",
			 request->who.name, job_kind_name(hold->selection->terms.job),
			 space_name(hold->selection->terms.space),
			 *hold->selection->interface->link.name
				 ? hold->selection->interface->link.name
				 : "another interface");
}

/* A renewal covers all of the job's groups, whether or not it repeats their number. */
static size_t present_count(const struct call *call)
{
	const struct request *request = call->state;
	const struct holder *holder = holder_find(&call->daemon->core, &request->who);
	const struct hold *hold;
	size_t count = 0;

	if (holder)
		TAILQ_FOREACH(hold, &holder->holds, entry)
			if (!hold->provisional)
				count = larger(count, hold->index + 1U);
	return count;
}

static bool read_kind(struct call *call, struct terms *terms)
{
	const char *kind = "derived";
	struct cause cause;

	if (!parameter_text(call, "kind", &kind))
		return false;
	if (!job_kind_parse(kind, &terms->job, &cause))
		return call_invalid(call, "invalid-argument", cause.text);
	if (job_kind_is_assigned(terms->job) &&
	    (terms->rate || terms->mtu || terms->space != SPACE_UDP))
		return call_invalid(call, "invalid-argument",
				    "an assigned group is in the udp space, "
				    "and has the rate and MTU of its owner's port");
	return true;
}

void method_alloc(struct call *call)
{
	static const struct task task = { is_decided, decide, request_end };
	struct terms terms = { .space = SPACE_UDP };
	struct range ranges[JOB_GROUPS_MAX];
	struct request *request;
	struct identity job;
	uint32_t count = 1, ttl = 0;

	if (!parameter_job(call, true, &job) ||
	    !parameter_number(call, "count", 1, JOB_GROUPS_MAX, &count) ||
	    !parameter_number(call, "ttl", 1, TTL_SECONDS_MAX, &ttl))
		return;
	request = request_begin(call, &task, job, &terms);
	if (!request || !read_kind(call, &terms))
		return;
	if (!ttl && call->caller->uid && request->who.kind == HOLDER_JOB)
		ttl = USUAL_TTL_SECONDS;
	request->ttl = ttl * SECOND;
	count = (uint32_t)larger(count, present_count(call));
	for (unsigned i = 0; i < count; i++)
		ranges[i] = (struct range){ job_address(job.uid, job.name, i, terms.job), 1 };
	if (request_choose(call, &terms, ranges, count) && check_compatible(call) &&
	    request_hold(call) && request->no_wait)
		decide(call);
}

/* Adds the groups that the job or one of its processes holds, in order. Returns their number. */
static size_t list_job(struct call *call, const struct identity *job)
{
	const struct holder *found = holder_find(&call->daemon->core, job);
	const struct hold *by_index[JOB_GROUPS_MAX] = { 0 }, *hold;
	size_t count = 0;

	FOR_EACH_HOLDER(holder, &call->daemon->core)
		if (!found && holder->identity.kind == HOLDER_PROCESS &&
		    holder->identity.uid == job->uid && holder->identity.name &&
		    !strcmp(holder->identity.name, job->name))
			found = holder;
	if (found)
		TAILQ_FOREACH(hold, &found->holds, entry)
			if (!hold->provisional)
				by_index[hold->index] = hold;
	for (size_t i = 0; i < JOB_GROUPS_MAX; i++)
		if (by_index[i]) {
			hold_json(call_item(call), by_index[i], hold_status(by_index[i]), false);
			count++;
		}
	return count;
}

void method_lookup(struct call *call)
{
	struct identity job;

	if (!parameter_job(call, false, &job))
		return;
	if (list_job(call, &job))
		call_end_list(call, NULL);
	else
		call_fail(call, "no-such-job", "user %u has no job '%s' on this node", job.uid,
			  job.name);
}

struct release {
	struct identity job;
	char name[JOB_NAME_MAX + 1];
	size_t dropped;
};

static void finish_release(struct call *call)
{
	const struct release *release = call->state;

	list_job(call, &release->job);
	call_end_list(call, json_pack("{s:I}", "dropped", (json_int_t)release->dropped));
}

void method_release(struct call *call)
{
	static const struct task task = { leaves_are_sent, finish_release, NULL };
	struct release *release = call_defer(call, &task, sizeof(*release));
	struct holder *holder;

	if (!parameter_job(call, true, &release->job))
		return;
	snprintf(release->name, sizeof(release->name), "%s", release->job.name);
	release->job.name = release->name;
	holder = holder_find(&call->daemon->core, &release->job);
	if (holder)
		holder_doom(holder, true);
	leave_doomed(call, holder, &release->dropped);
}
