#include "mcastd/core/jobs/answers.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/status.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/strays.h"

/* Just after an SM restart a Set can fail for no lasting reason. */
#define QUICK_ATTEMPTS 3

static void let_go(struct core *core, struct assignment *assignment, struct verdict verdict)
{
	stage_give_up(core, assignment);
	stage_wait(core, assignment, &verdict);
}

static void evict_by_value(struct core *core, const struct port *port, const struct gid *mgid)
{
	struct membership_key key = { .mgid = *mgid, .space = SPACE_UDP };

	TAILQ_FOREACH(key.interface, &core->interfaces, entry) {
		struct membership *member =
			key.interface->port == port ? member_find(core, &key) : NULL;

		if (member && state_is_joined(&member->state))
			member_apply(core, member, EVENT_LOSS);
	}
}

/* The SA has forgotten the port with no event, and so all else here that has this MGID. */
static void evict_others(struct core *core, const struct assignment *assignment)
{
	struct assignment *other;

	evict_by_value(core, assignment->member->key.interface->port, &assignment->mgid);
	TAILQ_FOREACH(other, &core->assignments, entry)
		if (other != assignment && other->claims_mgid &&
		    gid_equal(&other->mgid, &assignment->mgid) &&
		    other->member->key.interface->port == assignment->member->key.interface->port)
			stage_distrust(core, other);
}

static void take_assigned(struct core *core, struct assignment *assignment,
			  const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct evidence evidence = failure_evidence(assignment->member, NULL);
	struct verdict verdict;

	if (record && !gid_is_zero(&record->mgid)) {
		assignment->member->key.interface->port->traits.honours_scope =
			mgid_is_link_assigned(&record->mgid) ? ANSWER_NO : ANSWER_YES;
		assignment->record.mgid = record->mgid;
		assignment->record.mlid = record->mlid;
		assignment->record.birth = /* by the calendar, which a reboot does not set back */
			larger(core->now + core->calendar_offset, assignment->record.birth + 1);
		stage_lend(core, assignment);
		member_change(core, assignment->member, EVENT_MAY_BE_LISTED);
		if (mgid_is_link_assigned(&record->mgid)) /* no other request was given it */
			member_change(core, assignment->member, EVENT_GUARD_PASSED);
		evict_others(core, assignment);
		return;
	}
	evidence.has_set = true;
	evidence.set_outcome = reply->outcome ? reply->outcome : SA_REFUSED;
	evidence.set_status = reply->status;
	verdict = diagnose_refusal(&evidence);
	assignment->failures = (uint8_t)smaller(assignment->failures + 1U, QUICK_ATTEMPTS);
	stage_wait(core, assignment, assignment->failures == QUICK_ATTEMPTS ? &verdict : NULL);
}

static bool is_jobs_group(const struct assignment *assignment, const struct sa_reply *reply)
{
	return reply_group(reply) &&
	       member_matches(assignment->member, reply_group(reply), assignment->record.mlid);
}

static void take_set(struct core *core, struct assignment *assignment, const struct sa_reply *reply)
{
	if (is_jobs_group(assignment, reply))
		stage_lend(core, assignment);
	else
		stage_distrust(core, assignment);
}

static void take_lost_group(struct core *core, struct assignment *assignment,
			    const struct sa_reply *reply)
{
	if (reply->outcome == SA_NO_RECORDS)
		stage_enter(core, assignment, STAGE_CLEARED);
	else if (is_jobs_group(assignment, reply))
		stage_enter(core, assignment,
			    assignment->is_owner ? STAGE_UNOPPOSED : STAGE_PRESENT);
	else
		stage_distrust(core, assignment);
}

static void take_named_group(struct core *core, struct assignment *assignment,
			     const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct evidence evidence = failure_evidence(assignment->member, record);
	struct verdict verdict = diagnose_refusal(&evidence);

	if (!record || record->mlid != assignment->record.mlid) {
		assignment->is_wary = true;
		assignment->first_stamp = assignment->record.stamp;
		let_go(core, assignment,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "the group that the SA's record names is gone: waiting for its "
				  "owner to replace it"));
	} else if (verdict.reason != REASON_REFUSED) {
		let_go(core, assignment, verdict);
	} else {
		member_set_verdict(assignment->member, NULL);
		stage_lend(core, assignment);
	}
}

static void take_check(struct core *core, struct assignment *assignment,
		       const struct sa_reply *reply)
{
	struct membership *member = assignment->member;
	bool is_renewal = state_is_joined(&member->state);

	if (reply->outcome == SA_NO_RECORDS ||
	    (reply_group(reply) && !is_jobs_group(assignment, reply))) {
		core->counters.silent_losses += is_renewal;
		if (reply_group(reply)) /* the port is in a group that the kernel takes for ours */
			strays_suspect_in(core, member->key.interface->port,
					  reply_group(reply)->pkey);
		member_change(core, member, EVENT_LOSS);
		return;
	}
	if (reply_group(reply))
		history_adopt(member, reply_group(reply));
	if (!assignment->is_owner)
		stage_enter(core, assignment, STAGE_TO_COMPARE);
	else if (is_renewal && assignment->hurried_renewal)
		stage_enter(core, assignment,
			    STAGE_TO_DEFEND); /* a rival may have published after our look */
	else
		stage_enter(core, assignment, STAGE_TO_PUBLISH);
}

/* An SA that restores its database brings back records, but not their groups. */
static bool is_alive(struct assignment *assignment, const struct service_record *found)
{
	const struct service_record *known = &assignment->record;
	bool same_owner = gid_is_zero(&known->owner) || gid_equal(&known->owner, &found->owner);
	bool is_later =
		same_owner ? found->birth > known->birth : !gid_equal(&found->mgid, &known->mgid);

	if (!assignment->is_wary || is_later)
		return true;
	if (!assignment->first_stamp)
		assignment->first_stamp = found->stamp;
	return found->stamp != assignment->first_stamp;
}

static bool is_followed(const struct assignment *assignment, const struct service_record *found)
{
	return gid_equal(&found->mgid, &assignment->mgid) &&
	       found->mlid == assignment->record.mlid && found->birth == assignment->record.birth;
}

static void wait_for_owner(struct core *core, struct assignment *assignment)
{
	let_go(core, assignment,
	       verdict_of(REASON_NOT_PUBLISHED,
			  "no owner has published this job's group in the partition of %s: "
			  "run 'alloc --assigned' on one node, with the same user and job name",
			  assignment->member->key.interface->link.name));
}

static void take_first_record(struct core *core, struct assignment *assignment,
			      const struct service_record *found)
{
	if (!found) {
		wait_for_owner(core, assignment);
	} else if (!is_alive(assignment, found)) {
		let_go(core, assignment,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "the SA's record of this job's group dates from before this port "
				  "lost it: waiting for its owner to renew or replace it"));
	} else {
		assignment->record = *found;
		stage_enter(core, assignment, STAGE_NAMED);
	}
}

static void compare_record(struct core *core, struct assignment *assignment,
			   const struct service_record *found)
{
	if (!found && assignment->is_in_use) {
		stage_enter(core, assignment,
			    STAGE_TO_DEFEND); /* it stays without an owner, if it is alone */
	} else if (!found) {
		wait_for_owner(core, assignment);
	} else if (!is_followed(assignment, found)) {
		stage_give_up(core, assignment);
	} else {
		if (found->stamp != assignment->record.stamp)
			assignment->hurried_renewal = 0;
		assignment->record.stamp = found->stamp;
		stage_settle(core, assignment);
	}
}

static void take_look_up(struct core *core, struct assignment *assignment,
			 const struct sa_reply *reply)
{
	const struct service_record *found = reply->count ? reply->services : NULL;

	if (reply->outcome == SA_TOO_MANY)
		let_go(core, assignment,
		       verdict_of(
			       REASON_AMBIGUOUS_OWNER,
			       "several ports publish this job's group: use --assigned on one node "
			       "and --follow on the others"));
	else if (reply->count > 1)
		let_go(core, assignment,
		       verdict_of(REASON_AMBIGUOUS_OWNER,
				  "ports %s and %s both publish this job's group: use --assigned "
				  "on one node and --follow on the others",
				  gid_format(&found[0].owner).text,
				  gid_format(&found[1].owner).text));
	else if (assignment->stage == STAGE_NONE)
		take_first_record(core, assignment, found);
	else if (assignment->stage == STAGE_TO_COMPARE)
		compare_record(core, assignment, found);
	else if (!found || is_followed(assignment, found))
		stage_enter(core, assignment, STAGE_UNOPPOSED);
	else
		stage_distrust(core, assignment);
}

static bool has_rival(const struct assignment *assignment, const struct sa_reply *reply)
{
	for (size_t i = 0; i < reply->count; i++)
		if (reply->services[i].id != service_id(&assignment->member->key.mgid) &&
		    gid_equal(&reply->services[i].mgid, &assignment->mgid))
			return true;
	return reply->outcome == SA_TOO_MANY;
}

static void take_rivals(struct core *core, struct assignment *assignment,
			const struct sa_reply *reply)
{
	if (has_rival(assignment, reply))
		stage_distrust(core, assignment);
	else if (assignment->stage == STAGE_UNOPPOSED)
		stage_enter(core, assignment, STAGE_CLEARED);
	else if (assignment->is_owner)
		stage_enter(core, assignment, STAGE_TO_PUBLISH);
	else
		stage_settle(core, assignment);
}

static void take_publication(struct core *core, struct assignment *assignment,
			     const struct sa_reply *reply)
{
	struct verdict verdict;

	if (reply->outcome == SA_OK) {
		stage_settle(core, assignment);
		return;
	}
	verdict =
		verdict_of(REASON_REFUSED,
			   "the SA assigned a group but will not store its ServiceRecord "
			   "(status 0x%04x): see the subnet manager's log, or use a derived group",
			   reply->status);
	stage_enter(core, assignment, STAGE_LENT);
	member_change(core, assignment->member, EVENT_UNWANTED);
	stage_wait(core, assignment, &verdict);
}

static void take_withdrawal(struct core *core, struct assignment *assignment,
			    const struct sa_reply *reply)
{
	(void)core, (void)reply;
	assignment->is_published = false;
}

void assignment_answered(struct core *core, struct assignment *assignment, enum job_request request,
			 const struct sa_reply *reply)
{
	typedef void taker(struct core *, struct assignment *, const struct sa_reply *);
	static taker *const takers[] = {
		[JOB_ASSIGN] = take_assigned,	  [JOB_SET] = take_set,
		[JOB_INSPECT] = take_lost_group,  [JOB_CHECK] = take_check,
		[JOB_LOOK_UP] = take_look_up,	  [JOB_FIND_RIVALS] = take_rivals,
		[JOB_PUBLISH] = take_publication, [JOB_WITHDRAW] = take_withdrawal,
	};

	(assignment->stage == STAGE_NAMED && request == JOB_INSPECT
		 ? take_named_group
		 : takers[request])(core, assignment, reply);
}
