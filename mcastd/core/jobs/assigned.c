#include "mcastd/core/jobs/assigned.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/query.h"

#define RENEWAL (30 * SECOND)
#define RENEWAL_AFTER_LOSS SECOND
#define POLL_FIRST (100 * MS)
#define POLL_LAST (3 * SECOND)

bool assignment_can_regain(const struct core *core, const struct membership *member)
{
	return member->assignment->stage >= STAGE_IN_USE && member->holds && !member->stale &&
	       !member_is_guarded(member) && core->settings.mlid_mode != MLID_OFF;
}

void assignment_give_up(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;
	struct gid old = assignment->mgid;
	bool may_be_listed = member->debt;

	if (assignment->stage == STAGE_NONE)
		return;
	guard_note_end(core, member);
	member_drop_old_ticket(core, member);
	member->debt = member->suspect = false;
	member->wanted_mlid = 0;
	assignment->stage = STAGE_NONE;
	assignment->mgid = (struct gid){ 0 };
	assignment->hurried_renewal = 0;
	member_save(core, member);
	if (may_be_listed)
		debt_add(core, member->key.interface, &old, SPACE_UDP, member->send_only);
}

/* The job's record may be as old as the group that a follower no longer trusts. */
static void disown(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;

	assignment->wary = !assignment->is_owner;
	assignment->stale_stamp = 0;
	assignment->poll_delay = assignment->due_at = 0;
	if (!member->is_member) {
		assignment_give_up(core, member);
		return;
	}
	if (member->usable)
		member->lost_at = core->now;
	member->stale = true;
}

void assignment_lose(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;

	member->suspect = false;
	assignment->poll_delay = assignment->due_at = 0;
	if (assignment_can_regain(core, member)) {
		assignment->stage = STAGE_LOST;
		assignment->hurried_renewal = RENEWAL_AFTER_LOSS;
	} else if (assignment->stage == STAGE_NONE) {
		assignment->stale_stamp = 0;
	} else if (member->debt) {
		disown(core, member);
	} else {
		assignment_give_up(core, member); /* it has left of its own accord */
	}
}

void assignment_take_over(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;

	if (assignment->is_owner)
		return;
	assignment->is_owner = true;
	assignment->wary = false;
	member_set_verdict(member, NULL);
	if (member->is_member || member->phase == PHASE_JOINING)
		member->stale = true;
	else
		assignment_give_up(core, member);
	member->outdated = member->phase == PHASE_ASKING;
	member->errand = ERRAND_NONE;
}

/* A record must not outlive its group: followers would join whatever gets that MGID next. */
bool assignment_must_withdraw(const struct membership *member, bool wanted)
{
	const struct assignment *assignment = member->assignment;

	if (!assignment->published || !port_can_ask(member->key.interface->port))
		return false;
	return !wanted || member->stale || assignment->stage == STAGE_NONE;
}

bool assignment_lacks_umad(struct membership *member)
{
	int error = member->key.interface->port->facts.umad_error;
	struct verdict verdict;

	if (!error)
		return false;
	verdict = verdict_of(REASON_REFUSED,
			     "an assigned group is published through umad, which the daemon cannot "
			     "open (%s): give it access, or use a derived group",
			     strerror(error));
	member_set_verdict(member, &verdict);
	member->errand = ERRAND_NONE;
	return true;
}

enum errand assignment_errand(const struct membership *member)
{
	switch (member->assignment->stage) {
	case STAGE_NAMED:
	case STAGE_LOST:
		return ERRAND_INSPECT;
	case STAGE_PRESENT:
		return ERRAND_LOOK_UP;
	case STAGE_UNOPPOSED:
		return ERRAND_FIND_RIVALS;
	default:
		return ERRAND_NONE;
	}
}

bool assignment_needs_set(const struct membership *member)
{
	return member->assignment->stage == STAGE_NONE ||
	       member->assignment->stage == STAGE_CLEARED;
}

bool assignment_awaits_record(const struct membership *member)
{
	return member->assignment->stage == STAGE_NONE && !member->assignment->is_owner;
}

bool assignment_take_set(struct core *core, struct membership *member,
			 const struct group_record *record)
{
	struct assignment *assignment = member->assignment;

	if (assignment->stage == STAGE_CLEARED) {
		if (record && record->mlid == assignment->record.mlid)
			assignment->stage = STAGE_REGAINED;
		else
			disown(core, member);
		return true;
	}
	if (!record || gid_is_zero(&record->mgid))
		return false;
	assignment->stage = STAGE_NEW;
	assignment->mgid = record->mgid;
	assignment->record.mlid = record->mlid;
	assignment->record.birth = larger(core->now, assignment->record.birth + 1);
	member->debt = true;
	member->guard = GUARD_PASSED; /* no other request was given it */
	member_save(core, member);
	return true;
}

void assignment_checked(struct core *core, struct membership *member)
{
	const struct assignment *assignment = member->assignment;

	if (member->attachment.mlid != assignment->record.mlid)
		disown(core, member);
	else if (!assignment->is_owner)
		member->errand = ERRAND_LOOK_UP;
	else if (member->usable && assignment->hurried_renewal)
		member->errand =
			ERRAND_FIND_RIVALS; /* one may have published only after our look */
	else
		member->errand = ERRAND_PUBLISH;
}

void assignment_hurry(struct membership *member)
{
	if (!assignment_awaits_record(member) || member->phase != PHASE_IDLE)
		return;
	member->assignment->poll_delay = 0;
	member->errand = ERRAND_LOOK_UP;
}

struct service_record assignment_request(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;
	struct service_record *record = &assignment->record;
	struct service_record wanted;

	if (member->errand == ERRAND_PUBLISH) {
		record->owner = member->key.interface->port->facts.gid;
		record->pkey = member->key.interface->link.mapping.pkey;
		record->mgid = assignment->mgid;
		record->stamp = larger(core->now, record->stamp + 1);
		if (!assignment->published) {
			assignment->published = true;
			member_save(core, member);
		}
	}
	wanted = *record;
	wanted.name = member->key.mgid;
	if (member->errand == ERRAND_LOOK_UP || member->errand == ERRAND_FIND_RIVALS) {
		wanted.pkey = member->key.interface->link.mapping.pkey;
		wanted.mgid =
			member->errand == ERRAND_LOOK_UP ? (struct gid){ 0 } : assignment->mgid;
	}
	return wanted;
}

/*
 * After a loss renewals come early, and then ever later: some follower waits for the stamp to move,
 * or has yet to learn that the owner took another group.
 */
static void settle(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;
	usec hurried = assignment->hurried_renewal;

	assignment->stage = STAGE_IN_USE;
	assignment->due_at = core->now + (hurried ? core_jitter(core, hurried) : RENEWAL);
	assignment->hurried_renewal = 2 * hurried < RENEWAL ? 2 * hurried : 0;
	assignment->poll_delay = 0;
	assignment->wary = false;
	member_confirm(core, member);
}

static void wait_with(struct core *core, struct membership *member, struct verdict verdict)
{
	struct assignment *assignment = member->assignment;

	assignment->poll_delay = clamp(assignment->poll_delay * 3 / 2, POLL_FIRST, POLL_LAST);
	assignment->due_at = core->now + core_jitter(core, assignment->poll_delay);
	member_set_verdict(member, &verdict);
}

/* Follows nothing until the next look-up. */
static void let_go(struct core *core, struct membership *member, struct verdict verdict)
{
	if (member->usable)
		member->lost_at = core->now;
	if (member->is_member)
		member->stale = true;
	else
		assignment_give_up(core, member);
	wait_with(core, member, verdict);
}

/* An SA that restores its database brings back records, but not their groups. */
static bool is_alive(struct assignment *assignment, const struct service_record *found)
{
	const struct service_record *known = &assignment->record;
	bool same_owner = gid_is_zero(&known->owner) || gid_equal(&known->owner, &found->owner);

	if (!assignment->wary ||
	    (same_owner ? found->birth > known->birth : !gid_equal(&found->mgid, &known->mgid)))
		return true;
	if (!assignment->stale_stamp)
		assignment->stale_stamp = found->stamp;
	return found->stamp != assignment->stale_stamp;
}

static bool is_followed(const struct assignment *assignment, const struct service_record *found)
{
	return gid_equal(&found->mgid, &assignment->mgid) &&
	       found->mlid == assignment->record.mlid && found->birth == assignment->record.birth;
}

static void take_look_up(struct core *core, struct membership *member, const struct sa_reply *reply)
{
	struct assignment *assignment = member->assignment;
	const struct service_record *found = reply->count ? reply->services : NULL;
	const char *name = member->key.interface->link.name;

	if (reply->count > 1) {
		let_go(core, member,
		       verdict_of(REASON_AMBIGUOUS_OWNER,
				  "ports %s and %s both publish this job's group: use --assigned "
				  "on one node and "
				  "--follow on the others",
				  gid_format(&found[0].owner).text,
				  gid_format(&found[1].owner).text));
	} else if (assignment->stage == STAGE_PRESENT) {
		if (!found || is_followed(assignment, found))
			assignment->stage = STAGE_UNOPPOSED;
		else
			disown(core, member);
	} else if (member->is_member && found && is_followed(assignment, found)) {
		if (found->stamp != assignment->record.stamp)
			assignment->hurried_renewal = 0;
		assignment->record.stamp = found->stamp;
		settle(core, member);
	} else if (member->is_member && !found && assignment->stage >= STAGE_IN_USE) {
		member->errand = ERRAND_FIND_RIVALS; /* it stays without an owner, if it is alone */
	} else if (!found) {
		let_go(core, member,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "no owner has published this job's group in the partition of %s: "
				  "run 'alloc "
				  "--assigned' on one node, with the same user and job name",
				  name));
	} else if (member->is_member) {
		let_go(core, member, verdict_of(REASON_NONE, "the owner has a new group"));
	} else if (!is_alive(assignment, found)) {
		let_go(core, member,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "the SA's record of this job's group dates from before this port "
				  "lost it: "
				  "waiting for its owner to renew or replace it"));
	} else {
		assignment->record = *found;
		assignment->mgid = found->mgid;
		assignment->stage = STAGE_NAMED;
	}
}

static void take_rivals(struct core *core, struct membership *member, const struct sa_reply *reply)
{
	struct assignment *assignment = member->assignment;

	for (size_t i = 0; i < reply->count; i++)
		if (reply->services[i].id != service_id(&member->key.mgid) &&
		    gid_equal(&reply->services[i].mgid, &assignment->mgid)) {
			disown(core, member);
			return;
		}
	if (!member->is_member)
		assignment->stage = STAGE_CLEARED;
	else if (assignment->is_owner)
		member->errand = ERRAND_PUBLISH;
	else
		settle(core, member);
}

static void take_lost_group(struct core *core, struct membership *member,
			    const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct assignment *assignment = member->assignment;

	if (reply->outcome == SA_NO_RECORDS)
		assignment->stage = STAGE_CLEARED;
	else if (record && member_matches(member, record, assignment->record.mlid))
		assignment->stage = assignment->is_owner ? STAGE_UNOPPOSED : STAGE_PRESENT;
	else
		disown(core, member);
}

static void take_inspection(struct core *core, struct membership *member,
			    const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	const struct interface *interface = member->key.interface;
	struct evidence evidence = {
		.link = &interface->link,
		.port = &interface->port->facts,
		.space = SPACE_UDP,
		.mgid = &member->assignment->mgid,
		.asked_sa = true,
		.broadcast =
			interface->readiness.has_broadcast ? &interface->readiness.broadcast : NULL,
		.record = record,
	};
	struct verdict verdict;

	if (!record || record->mlid != member->assignment->record.mlid) {
		member->assignment->wary = true;
		member->assignment->stale_stamp = member->assignment->record.stamp;
		let_go(core, member,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "the group that the SA's record names is gone: waiting for its "
				  "owner to replace it"));
		return;
	}
	verdict = diagnose_refusal(&evidence);
	if (verdict.reason != REASON_REFUSED) {
		let_go(core, member, verdict);
		return;
	}
	member->assignment->stage = STAGE_NEW;
	member_set_verdict(member, NULL);
}

void assignment_answered(struct core *core, struct membership *member, enum errand errand,
			 const struct sa_reply *reply)
{
	if (errand == ERRAND_WITHDRAW) {
		member->assignment->published = false;
		member->assignment->due_at = 0; /* in case it is wanted again already */
	} else if (errand == ERRAND_LOOK_UP) {
		take_look_up(core, member, reply);
	} else if (errand == ERRAND_FIND_RIVALS) {
		take_rivals(core, member, reply);
	} else if (errand == ERRAND_INSPECT && member->assignment->stage == STAGE_LOST) {
		take_lost_group(core, member, reply);
	} else if (errand == ERRAND_INSPECT) {
		take_inspection(core, member, reply);
	} else if (reply->outcome == SA_OK) {
		settle(core, member);
	} else {
		member->usable = false;
		wait_with(core, member,
			  verdict_of(REASON_REFUSED,
				     "the SA assigned a group but will not store its ServiceRecord "
				     "(status 0x%04x): "
				     "see the subnet manager's log, or use a derived group",
				     reply->status));
	}
}

void assignments_run(struct core *core)
{
	struct assignment *assignment;

	TAILQ_FOREACH(assignment, &core->assignments, entry) {
		struct membership *member = assignment->member;

		if (member->phase > PHASE_JOINED || !member_is_wanted(member) ||
		    member->key.interface->port->facts.umad_error ||
		    !core_is_due(core, assignment->due_at))
			continue;
		member->errand = member->is_member ? ERRAND_CHECK : ERRAND_LOOK_UP;
		member_review(core, member);
	}
}

bool assignment_holding(const struct core *core, const struct port *port, const struct gid *mgid)
{
	const struct assignment *assignment;

	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (assignment->member->key.interface->port == port &&
		    gid_equal(&assignment->mgid, mgid))
			return true;
	return false;
}
