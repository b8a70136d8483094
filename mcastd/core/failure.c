#include "mcastd/core/failure.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/diagnosis.h"
#include "mcastd/core/feed.h"
#include "mcastd/core/group.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/readiness.h"
#include "mcastd/core/table.h"

#include <errno.h>

/* Just after an SM restart a join can fail for no lasting reason. */
#define QUICK_ATTEMPTS 3
#define PAUSE (200 * MS)
#define RETRY_FIRST SECOND
#define RETRY_LAST (30 * SECOND)

/* Failures are gathered this long, and more than a few share one query for the whole table. */
#define GATHER (500 * MS)
#define FEW 4

/* All failed groups of an interface are retried in one round, so that they can share their queries.
 */
static void back_off(struct core *core, struct group *group, const struct verdict *verdict)
{
	struct interface *interface = group->key.interface;
	bool is_news = group->reason != verdict->reason;

	if (!interface->counts[PHASE_BACKOFF] ||
	    (is_news && interface->retry_delay > RETRY_FIRST)) {
		if (is_news || !interface->retry_delay)
			interface->retry_delay = RETRY_FIRST;
		interface->retry_at = core->now + core_jitter(core, interface->retry_delay);
	}
	if (!is_news && group->holds && group->detail &&
	    strcmp(group->detail, verdict->detail) != 0)
		feed_touch(core, group);
	group_set_verdict(group, verdict);
	group_enter(core, group, PHASE_BACKOFF);
}

static bool try_again_soon(struct core *core, struct group *group)
{
	if (group->attempts >= QUICK_ATTEMPTS - 1)
		return false;
	group->attempts++;
	group_enter(core, group, PHASE_PAUSE);
	return true;
}

void failure_unanswered(struct core *core, struct group *group)
{
	struct verdict verdict = diagnose_silence(&group->key.interface->port->facts);

	readiness_distrust(group->key.interface);
	back_off(core, group, &verdict);
}

static struct evidence gather(const struct group *group, const struct group_record *record)
{
	const struct interface *interface = group->key.interface;

	return (struct evidence){
		.link = &interface->link,
		.port = &interface->port->facts,
		.space = group->key.space,
		.mgid = &group->key.mgid,
		.asked_sa = interface_uses_sa(interface),
		.broadcast =
			interface->readiness.has_broadcast ? &interface->readiness.broadcast : NULL,
		.record = record,
		.has_set = group->has_set,
		.set_outcome = group->set_outcome,
		.set_status = group->set_status,
	};
}

static bool rests_on_record(enum reason reason)
{
	return reason >= REASON_RATE_TOO_LOW && reason <= REASON_PARAMETER_MISMATCH;
}

void failure_explain(struct core *core, struct group *group, const struct group_record *record)
{
	struct evidence evidence = gather(group, record);
	struct verdict verdict = diagnose_refusal(&evidence);
	bool unexplained = verdict.reason == REASON_REFUSED;

	if (unexplained && rests_on_record(group->reason)) {
		group_set_verdict(group, NULL); /* the cause has gone */
		group->has_set = false;
		group->attempts = 0;
		group_enter(core, group, PHASE_IDLE);
	} else if (unexplained && evidence.asked_sa && !group->has_set && !group->reason) {
		group->needs_status = true;
		group_enter(core, group, PHASE_IDLE);
	} else if (!unexplained || group->reason || !try_again_soon(core, group)) {
		back_off(core, group, &verdict);
	}
}

bool failure_stands(struct core *core, struct group *group)
{
	struct verdict verdict;

	if (group->reason != REASON_MLIDS_EXHAUSTED || group->set_outcome != SA_NO_RESOURCES)
		return false;
	verdict = verdict_of(group->reason, "%s", group->detail);
	back_off(core, group, &verdict);
	group_review(core, group);
	return true;
}

void failure_of_check(struct core *core, struct group *group)
{
	group->has_set = true;
	group_enter(core, group, PHASE_DIAGNOSE);
}

void failure_wrong_roce_mode(struct core *core, struct group *group, const struct gid *mgid)
{
	struct verdict verdict = verdict_of(
		REASON_REFUSED,
		"rdma_cm mapped the group to %s, not to %s: set the port's default_roce_mode in "
		"configfs to the newest version that it supports",
		gid_format(mgid).text, gid_format(&group->key.mgid).text);

	back_off(core, group, &verdict);
	group_review(core, group);
}

/* A dead SM's port refuses too, so the SA must answer before the next attempt. */
static void fail_assigned_job(struct core *core, struct group *group, bool refused)
{
	struct evidence evidence = gather(group, NULL);
	struct verdict verdict = diagnose_assignment_refusal(&evidence);

	readiness_distrust(group->key.interface);
	group_lose(core, group);
	if (assignment_awaits_record(group) || !refused || try_again_soon(core, group))
		return;
	assignment_give_up(core, group);
	back_off(core, group, &verdict);
}

static void fail_debt(struct core *core, struct group *group, bool refused)
{
	readiness_distrust(group->key.interface);
	group->suspect = group_is_perishable(group);
	if (try_again_soon(core, group))
		return;
	if (refused)
		group->debt = false; /* the port cannot join the group, so it cannot leave it */
	else
		failure_unanswered(core, group);
}

void failure_of_join(struct core *core, struct group *group, int error)
{
	struct interface *interface = group->key.interface;
	bool refused = error == EINVAL || error == ETIME;
	bool was_sent = error != EAGAIN;

	/* A slow SA still makes the port a member, and EAGAIN can end a second sending. */
	if (error != EINVAL && !group->assignment && !interface_is_roce(interface)) {
		group->debt = true;
		group_save(core, group);
	}
	if (group->assignment) {
		fail_assigned_job(core, group, refused);
	} else if (!group_is_wanted(group)) {
		fail_debt(core, group, error == EINVAL);
	} else if (group_is_perishable(group) && was_sent) {
		group_lose(core, group);
	} else if (interface->readiness.bypass && !interface->readiness.bypass_works) {
		group_enter(core, group, PHASE_PAUSE);
	} else if (refused && interface_uses_sa(interface)) {
		group_enter(core, group, PHASE_DIAGNOSE);
	} else if (error == EINVAL) {
		failure_explain(core, group, NULL);
	} else if (error == ETIMEDOUT || !try_again_soon(core, group)) {
		failure_unanswered(core, group);
	}
	group_review(core, group);
	readiness_end_bypass(core, interface);
}

static void retry(struct core *core, struct group *group)
{
	if (rests_on_record(group->reason) && interface_uses_sa(group->key.interface)) {
		group_enter(core, group, PHASE_DIAGNOSE);
		return;
	}
	group->has_set = false;
	group->needs_status = group->reason == REASON_MLIDS_EXHAUSTED;
	group_resume(core, group);
}

static void diagnose_each(struct core *core, struct interface *interface)
{
	FOR_EACH_SAFE(group, &interface->queues[PHASE_DIAGNOSE], entry) {
		group->errand = interface_uses_sa(interface) ? ERRAND_DIAGNOSE : ERRAND_NONE;
		group_resume(core, group);
	}
}

static void diagnose_together(struct core *core, struct interface *interface, usec oldest)
{
	enum table_status status = table_fetch(core, interface->port, oldest);
	const struct sa_table *table = interface->port->table;

	if (status == TABLE_PENDING)
		return;
	FOR_EACH_SAFE(group, &interface->queues[PHASE_DIAGNOSE], entry) {
		if (status == TABLE_FAILED)
			failure_unanswered(core, group);
		else if (group->since <= table->asked_at)
			failure_explain(core, group, table_find(table, &group->key.mgid));
		group_review(core, group);
	}
}

void failures_run(struct core *core, struct interface *interface)
{
	struct group *group;

	while ((group = TAILQ_FIRST(&interface->queues[PHASE_PAUSE])) &&
	       core_is_due(core, group->since + PAUSE)) {
		group->has_set = false;
		group_resume(core, group);
	}
	if (interface->counts[PHASE_BACKOFF] && core_is_due(core, interface->retry_at)) {
		interface->retry_delay = smaller(interface->retry_delay * 3 / 2, RETRY_LAST);
		FOR_EACH_SAFE(failed, &interface->queues[PHASE_BACKOFF], entry)
			retry(core, failed);
	}
	group = TAILQ_FIRST(&interface->queues[PHASE_DIAGNOSE]);
	if (!group || ((interface_count(interface, PHASE_PLACE, PHASE_SET_NEW) ||
			interface_count(interface, PHASE_ASKING, PHASE_JOINING)) &&
		       !core_is_due(core, group->since + GATHER)))
		return;
	if (!interface_uses_sa(interface) ||
	    (interface->counts[PHASE_DIAGNOSE] <= FEW && !interface->port->table_query))
		diagnose_each(core, interface);
	else
		diagnose_together(core, interface, group->since);
}

void failure_retry_now(struct core *core, struct group *group)
{
	group->key.interface->readiness.ask_at = 0;
	if (group->assignment)
		assignment_hurry(group);
	if (group->phase == PHASE_BACKOFF)
		retry(core, group);
	else
		group_review(core, group);
}

bool hold_is_refused(const struct hold *hold)
{
	const struct group *group = hold->group;
	const struct interface *interface = group->key.interface;
	struct status status = hold_status(hold);

	if (status.state != STATE_FAILED || status.reason == REASON_SA_TIMEOUT)
		return status.state == STATE_LOST;
	if (!hold_counts(hold))
		return true;
	if (interface->trouble.reason)
		return interface->readiness.ask_at || !interface_uses_sa(interface);
	return group->phase == PHASE_BACKOFF || group->phase == PHASE_IDLE;
}
