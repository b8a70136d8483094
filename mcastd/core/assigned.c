#include "mcastd/core/assigned.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/group.h"
#include "mcastd/core/guard.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"

#define RENEWAL (30 * SECOND)
#define RENEWAL_AFTER_LOSS SECOND
#define POLL_FIRST (100 * MS)
#define POLL_LAST (3 * SECOND)

bool assignment_can_regain(const struct core *core, const struct group *group)
{
	return group->assignment->stage >= STAGE_IN_USE && group->holds && !group->stale &&
	       !group_is_guarded(group) && core->settings.mlid_mode != MLID_OFF;
}

void assignment_give_up(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;
	struct gid old = assignment->mgid;
	bool may_be_listed = group->debt;

	if (assignment->stage == STAGE_NONE)
		return;
	guard_note_end(core, group);
	group_drop_old_ticket(core, group);
	group->debt = group->suspect = false;
	group->wanted_mlid = 0;
	assignment->stage = STAGE_NONE;
	assignment->mgid = (struct gid){ 0 };
	assignment->hurried_renewal = 0;
	group_save(core, group);
	if (may_be_listed)
		debt_add(core, group->key.interface, &old, SPACE_UDP, group->send_only);
}

/* The job's record may be as old as the group that a follower no longer trusts. */
static void disown(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;

	assignment->wary = !assignment->is_owner;
	assignment->stale_stamp = 0;
	assignment->poll_delay = assignment->due_at = 0;
	if (!group->member) {
		assignment_give_up(core, group);
		return;
	}
	if (group->usable)
		group->lost_at = core->now;
	group->stale = true;
}

void assignment_lose(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;

	group->suspect = false;
	assignment->poll_delay = assignment->due_at = 0;
	if (assignment_can_regain(core, group)) {
		assignment->stage = STAGE_LOST;
		assignment->hurried_renewal = RENEWAL_AFTER_LOSS;
	} else if (assignment->stage == STAGE_NONE) {
		assignment->stale_stamp = 0;
	} else if (group->debt) {
		disown(core, group);
	} else {
		assignment_give_up(core, group); /* it has left of its own accord */
	}
}

void assignment_take_over(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;

	if (assignment->is_owner)
		return;
	assignment->is_owner = true;
	assignment->wary = false;
	group_set_verdict(group, NULL);
	if (group->member || group->phase == PHASE_JOINING)
		group->stale = true;
	else
		assignment_give_up(core, group);
	group->outdated = group->phase == PHASE_ASKING;
	group->errand = ERRAND_NONE;
}

/* A record must not outlive its group: followers would join whatever gets that MGID next. */
bool assignment_must_withdraw(const struct group *group, bool wanted)
{
	const struct assignment *assignment = group->assignment;

	if (!assignment->published || !port_can_ask(group->key.interface->port))
		return false;
	return !wanted || group->stale || assignment->stage == STAGE_NONE;
}

bool assignment_lacks_umad(struct group *group)
{
	int error = group->key.interface->port->facts.umad_error;
	struct verdict verdict;

	if (!error)
		return false;
	verdict = verdict_of(REASON_REFUSED,
			     "an assigned group is published through umad, which the daemon cannot "
			     "open (%s): give it access, or use a derived group",
			     strerror(error));
	group_set_verdict(group, &verdict);
	group->errand = ERRAND_NONE;
	return true;
}

enum errand assignment_errand(const struct group *group)
{
	switch (group->assignment->stage) {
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

bool assignment_needs_set(const struct group *group)
{
	return group->assignment->stage == STAGE_NONE || group->assignment->stage == STAGE_CLEARED;
}

bool assignment_awaits_record(const struct group *group)
{
	return group->assignment->stage == STAGE_NONE && !group->assignment->is_owner;
}

bool assignment_take_set(struct core *core, struct group *group, const struct group_record *record)
{
	struct assignment *assignment = group->assignment;

	if (assignment->stage == STAGE_CLEARED) {
		if (record && record->mlid == assignment->record.mlid)
			assignment->stage = STAGE_REGAINED;
		else
			disown(core, group);
		return true;
	}
	if (!record || gid_is_zero(&record->mgid))
		return false;
	assignment->stage = STAGE_NEW;
	assignment->mgid = record->mgid;
	assignment->record.mlid = record->mlid;
	assignment->record.birth = larger(core->now, assignment->record.birth + 1);
	group->debt = true;
	group->guard = GUARD_PASSED; /* no other request was given it */
	group_save(core, group);
	return true;
}

void assignment_checked(struct core *core, struct group *group)
{
	const struct assignment *assignment = group->assignment;

	if (group->attachment.mlid != assignment->record.mlid)
		disown(core, group);
	else if (!assignment->is_owner)
		group->errand = ERRAND_LOOK_UP;
	else if (group->usable && assignment->hurried_renewal)
		group->errand = ERRAND_FIND_RIVALS; /* one may have published only after our look */
	else
		group->errand = ERRAND_PUBLISH;
}

void assignment_hurry(struct group *group)
{
	if (!assignment_awaits_record(group) || group->phase != PHASE_IDLE)
		return;
	group->assignment->poll_delay = 0;
	group->errand = ERRAND_LOOK_UP;
}

struct service_record assignment_request(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;
	struct service_record *record = &assignment->record;
	struct service_record wanted;

	if (group->errand == ERRAND_PUBLISH) {
		record->owner = group->key.interface->port->facts.gid;
		record->pkey = group->key.interface->link.mapping.pkey;
		record->mgid = assignment->mgid;
		record->stamp = larger(core->now, record->stamp + 1);
		if (!assignment->published) {
			assignment->published = true;
			group_save(core, group);
		}
	}
	wanted = *record;
	wanted.name = group->key.mgid;
	if (group->errand == ERRAND_LOOK_UP || group->errand == ERRAND_FIND_RIVALS) {
		wanted.pkey = group->key.interface->link.mapping.pkey;
		wanted.mgid =
			group->errand == ERRAND_LOOK_UP ? (struct gid){ 0 } : assignment->mgid;
	}
	return wanted;
}

/*
 * After a loss renewals come early, and then ever later: some follower waits for the stamp to move,
 * or has yet to learn that the owner took another group.
 */
static void settle(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;
	usec hurried = assignment->hurried_renewal;

	assignment->stage = STAGE_IN_USE;
	assignment->due_at = core->now + (hurried ? core_jitter(core, hurried) : RENEWAL);
	assignment->hurried_renewal = 2 * hurried < RENEWAL ? 2 * hurried : 0;
	assignment->poll_delay = 0;
	assignment->wary = false;
	group_confirm(core, group);
}

static void wait_with(struct core *core, struct group *group, struct verdict verdict)
{
	struct assignment *assignment = group->assignment;

	assignment->poll_delay = clamp(assignment->poll_delay * 3 / 2, POLL_FIRST, POLL_LAST);
	assignment->due_at = core->now + core_jitter(core, assignment->poll_delay);
	group_set_verdict(group, &verdict);
}

/* Follows nothing until the next look-up. */
static void let_go(struct core *core, struct group *group, struct verdict verdict)
{
	if (group->usable)
		group->lost_at = core->now;
	if (group->member)
		group->stale = true;
	else
		assignment_give_up(core, group);
	wait_with(core, group, verdict);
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

static void take_look_up(struct core *core, struct group *group, const struct sa_reply *reply)
{
	struct assignment *assignment = group->assignment;
	const struct service_record *found = reply->count ? reply->services : NULL;
	const char *name = group->key.interface->link.name;

	if (reply->count > 1) {
		let_go(core, group,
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
			disown(core, group);
	} else if (group->member && found && is_followed(assignment, found)) {
		if (found->stamp != assignment->record.stamp)
			assignment->hurried_renewal = 0;
		assignment->record.stamp = found->stamp;
		settle(core, group);
	} else if (group->member && !found && assignment->stage >= STAGE_IN_USE) {
		group->errand = ERRAND_FIND_RIVALS; /* it stays without an owner, if it is alone */
	} else if (!found) {
		let_go(core, group,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "no owner has published this job's group in the partition of %s: "
				  "run 'alloc "
				  "--assigned' on one node, with the same user and job name",
				  name));
	} else if (group->member) {
		let_go(core, group, verdict_of(REASON_NONE, "the owner has a new group"));
	} else if (!is_alive(assignment, found)) {
		let_go(core, group,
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

static void take_rivals(struct core *core, struct group *group, const struct sa_reply *reply)
{
	struct assignment *assignment = group->assignment;

	for (size_t i = 0; i < reply->count; i++)
		if (reply->services[i].id != service_id(&group->key.mgid) &&
		    gid_equal(&reply->services[i].mgid, &assignment->mgid)) {
			disown(core, group);
			return;
		}
	if (!group->member)
		assignment->stage = STAGE_CLEARED;
	else if (assignment->is_owner)
		group->errand = ERRAND_PUBLISH;
	else
		settle(core, group);
}

static void take_lost_group(struct core *core, struct group *group, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct assignment *assignment = group->assignment;

	if (reply->outcome == SA_NO_RECORDS)
		assignment->stage = STAGE_CLEARED;
	else if (record && group_matches(group, record, assignment->record.mlid))
		assignment->stage = assignment->is_owner ? STAGE_UNOPPOSED : STAGE_PRESENT;
	else
		disown(core, group);
}

static void take_inspection(struct core *core, struct group *group, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	const struct interface *interface = group->key.interface;
	struct evidence evidence = {
		.link = &interface->link,
		.port = &interface->port->facts,
		.space = SPACE_UDP,
		.mgid = &group->assignment->mgid,
		.asked_sa = true,
		.broadcast =
			interface->readiness.has_broadcast ? &interface->readiness.broadcast : NULL,
		.record = record,
	};
	struct verdict verdict;

	if (!record || record->mlid != group->assignment->record.mlid) {
		group->assignment->wary = true;
		group->assignment->stale_stamp = group->assignment->record.stamp;
		let_go(core, group,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "the group that the SA's record names is gone: waiting for its "
				  "owner to replace it"));
		return;
	}
	verdict = diagnose_refusal(&evidence);
	if (verdict.reason != REASON_REFUSED) {
		let_go(core, group, verdict);
		return;
	}
	group->assignment->stage = STAGE_NEW;
	group_set_verdict(group, NULL);
}

void assignment_answered(struct core *core, struct group *group, enum errand errand,
			 const struct sa_reply *reply)
{
	if (errand == ERRAND_WITHDRAW) {
		group->assignment->published = false;
		group->assignment->due_at = 0; /* in case it is wanted again already */
	} else if (errand == ERRAND_LOOK_UP) {
		take_look_up(core, group, reply);
	} else if (errand == ERRAND_FIND_RIVALS) {
		take_rivals(core, group, reply);
	} else if (errand == ERRAND_INSPECT && group->assignment->stage == STAGE_LOST) {
		take_lost_group(core, group, reply);
	} else if (errand == ERRAND_INSPECT) {
		take_inspection(core, group, reply);
	} else if (reply->outcome == SA_OK) {
		settle(core, group);
	} else {
		group->usable = false;
		wait_with(core, group,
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
		struct group *group = assignment->group;

		if (group->phase > PHASE_JOINED || !group_is_wanted(group) ||
		    group->key.interface->port->facts.umad_error ||
		    !core_is_due(core, assignment->due_at))
			continue;
		group->errand = group->member ? ERRAND_CHECK : ERRAND_LOOK_UP;
		group_review(core, group);
	}
}

bool assignment_holding(const struct core *core, const struct port *port, const struct gid *mgid)
{
	const struct assignment *assignment;

	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (assignment->group->key.interface->port == port &&
		    gid_equal(&assignment->mgid, mgid))
			return true;
	return false;
}
