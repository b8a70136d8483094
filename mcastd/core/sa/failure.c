#include "mcastd/core/sa/failure.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/table.h"
#include "mcastd/core/topology.h"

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
static void back_off(struct core *core, struct membership *member, const struct verdict *verdict)
{
	struct interface *interface = member->key.interface;
	bool is_news = member->reason != verdict->reason;

	if (!interface->counts[PHASE_BACKOFF] ||
	    (is_news && interface->retry_delay > RETRY_FIRST)) {
		if (is_news || !interface->retry_delay)
			interface->retry_delay = RETRY_FIRST;
		interface->retry_at = core->now + core_jitter(core, interface->retry_delay);
	}
	if (!is_news && member->holds && member->detail &&
	    strcmp(member->detail, verdict->detail) != 0)
		feed_touch(core, member);
	member_set_verdict(member, verdict);
	member_enter(core, member, PHASE_BACKOFF);
}

static bool try_again_soon(struct core *core, struct membership *member)
{
	if (member->attempts >= QUICK_ATTEMPTS - 1)
		return false;
	member->attempts++;
	member_enter(core, member, PHASE_PAUSE);
	return true;
}

void failure_unanswered(struct core *core, struct membership *member)
{
	struct verdict verdict = diagnose_silence(&member->key.interface->port->facts);

	readiness_distrust(member->key.interface);
	back_off(core, member, &verdict);
}

static struct evidence gather(const struct membership *member, const struct group_record *record)
{
	const struct interface *interface = member->key.interface;

	return (struct evidence){
		.link = &interface->link,
		.port = &interface->port->facts,
		.space = member->key.space,
		.mgid = &member->key.mgid,
		.asked_sa = interface_uses_sa(interface),
		.broadcast =
			interface->readiness.has_broadcast ? &interface->readiness.broadcast : NULL,
		.record = record,
		.has_set = member->has_set,
		.set_outcome = member->set_outcome,
		.set_status = member->set_status,
	};
}

static bool rests_on_record(enum reason reason)
{
	return reason >= REASON_RATE_TOO_LOW && reason <= REASON_PARAMETER_MISMATCH;
}

void failure_explain(struct core *core, struct membership *member,
		     const struct group_record *record)
{
	struct evidence evidence = gather(member, record);
	struct verdict verdict = diagnose_refusal(&evidence);
	bool unexplained = verdict.reason == REASON_REFUSED;

	if (unexplained && rests_on_record(member->reason)) {
		member_set_verdict(member, NULL); /* the cause has gone */
		member->has_set = false;
		member->attempts = 0;
		member_enter(core, member, PHASE_IDLE);
	} else if (unexplained && evidence.asked_sa && !member->has_set && !member->reason) {
		member->needs_status = true;
		member_enter(core, member, PHASE_IDLE);
	} else if (!unexplained || member->reason || !try_again_soon(core, member)) {
		back_off(core, member, &verdict);
	}
}

bool failure_stands(struct core *core, struct membership *member)
{
	struct verdict verdict;

	if (member->reason != REASON_MLIDS_EXHAUSTED || member->set_outcome != SA_NO_RESOURCES)
		return false;
	verdict = verdict_of(member->reason, "%s", member->detail);
	back_off(core, member, &verdict);
	member_review(core, member);
	return true;
}

void failure_of_check(struct core *core, struct membership *member)
{
	member->has_set = true;
	member_enter(core, member, PHASE_DIAGNOSE);
}

void failure_wrong_roce_mode(struct core *core, struct membership *member, const struct gid *mgid)
{
	struct verdict verdict = verdict_of(
		REASON_REFUSED,
		"rdma_cm mapped the group to %s, not to %s: set the port's default_roce_mode in "
		"configfs to the newest version that it supports",
		gid_format(mgid).text, gid_format(&member->key.mgid).text);

	back_off(core, member, &verdict);
	member_review(core, member);
}

/* A dead SM's port refuses too, so the SA must answer before the next attempt. */
static void fail_assigned_job(struct core *core, struct membership *member, bool refused)
{
	struct evidence evidence = gather(member, NULL);
	struct verdict verdict = diagnose_assignment_refusal(&evidence);

	readiness_distrust(member->key.interface);
	member_lose(core, member);
	if (assignment_awaits_record(member) || !refused || try_again_soon(core, member))
		return;
	assignment_give_up(core, member);
	back_off(core, member, &verdict);
}

static void fail_debt(struct core *core, struct membership *member, bool refused)
{
	readiness_distrust(member->key.interface);
	member->suspect = member_is_perishable(member);
	if (try_again_soon(core, member))
		return;
	if (refused)
		member->debt = false; /* the port cannot join the group, so it cannot leave it */
	else
		failure_unanswered(core, member);
}

void failure_of_join(struct core *core, struct membership *member, int error)
{
	struct interface *interface = member->key.interface;
	bool refused = error == EINVAL || error == ETIME;
	bool was_sent = error != EAGAIN;

	/* A slow SA still makes the port a member, and EAGAIN can end a second sending. */
	if (error != EINVAL && !member->assignment && !interface_is_roce(interface)) {
		member->debt = true;
		member_save(core, member);
	}
	if (member->assignment) {
		fail_assigned_job(core, member, refused);
	} else if (!member_is_wanted(member)) {
		fail_debt(core, member, error == EINVAL);
	} else if (member_is_perishable(member) && was_sent) {
		member_lose(core, member);
	} else if (interface->readiness.bypass && !interface->readiness.bypass_works) {
		member_enter(core, member, PHASE_PAUSE);
	} else if (refused && interface_uses_sa(interface)) {
		member_enter(core, member, PHASE_DIAGNOSE);
	} else if (error == EINVAL) {
		failure_explain(core, member, NULL);
	} else if (error == ETIMEDOUT || !try_again_soon(core, member)) {
		failure_unanswered(core, member);
	}
	member_review(core, member);
	readiness_end_bypass(core, interface);
}

static void retry(struct core *core, struct membership *member)
{
	if (rests_on_record(member->reason) && interface_uses_sa(member->key.interface)) {
		member_enter(core, member, PHASE_DIAGNOSE);
		return;
	}
	member->has_set = false;
	member->needs_status = member->reason == REASON_MLIDS_EXHAUSTED;
	member_resume(core, member);
}

static void diagnose_each(struct core *core, struct interface *interface)
{
	FOR_EACH_SAFE(member, &interface->queues[PHASE_DIAGNOSE], entry) {
		member->errand = interface_uses_sa(interface) ? ERRAND_DIAGNOSE : ERRAND_NONE;
		member_resume(core, member);
	}
}

static void diagnose_together(struct core *core, struct interface *interface, usec oldest)
{
	enum table_status status = table_fetch(core, interface->port, oldest);
	const struct sa_table *table = interface->port->table;

	if (status == TABLE_PENDING)
		return;
	FOR_EACH_SAFE(member, &interface->queues[PHASE_DIAGNOSE], entry) {
		if (status == TABLE_FAILED)
			failure_unanswered(core, member);
		else if (member->since <= table->asked_at)
			failure_explain(core, member, table_find(table, &member->key.mgid));
		member_review(core, member);
	}
}

void failures_run(struct core *core, struct interface *interface)
{
	struct membership *member;

	while ((member = TAILQ_FIRST(&interface->queues[PHASE_PAUSE])) &&
	       core_is_due(core, member->since + PAUSE)) {
		member->has_set = false;
		member_resume(core, member);
	}
	if (interface->counts[PHASE_BACKOFF] && core_is_due(core, interface->retry_at)) {
		interface->retry_delay = smaller(interface->retry_delay * 3 / 2, RETRY_LAST);
		FOR_EACH_SAFE(failed, &interface->queues[PHASE_BACKOFF], entry)
			retry(core, failed);
	}
	member = TAILQ_FIRST(&interface->queues[PHASE_DIAGNOSE]);
	if (!member || ((interface_count(interface, PHASE_PLACE, PHASE_SET_NEW) ||
			 interface_count(interface, PHASE_ASKING, PHASE_JOINING)) &&
			!core_is_due(core, member->since + GATHER)))
		return;
	if (!interface_uses_sa(interface) ||
	    (interface->counts[PHASE_DIAGNOSE] <= FEW && !interface->port->table_query))
		diagnose_each(core, interface);
	else
		diagnose_together(core, interface, member->since);
}

void failure_retry_now(struct core *core, struct membership *member)
{
	member->key.interface->readiness.ask_at = 0;
	if (member->assignment)
		assignment_hurry(member);
	if (member->phase == PHASE_BACKOFF)
		retry(core, member);
	else
		member_review(core, member);
}

bool hold_is_refused(const struct hold *hold)
{
	const struct membership *member = hold->member;
	const struct interface *interface = member->key.interface;
	struct status status = hold_status(hold);

	if (status.state != STATE_FAILED || status.reason == REASON_SA_TIMEOUT)
		return status.state == STATE_LOST;
	if (!hold_counts(hold))
		return true;
	if (interface->trouble.reason)
		return interface->readiness.ask_at || !interface_uses_sa(interface);
	return member->phase == PHASE_BACKOFF || member->phase == PHASE_IDLE;
}
