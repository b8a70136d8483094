#include "mcastd/core/assigned.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/group.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"

#define RENEWAL (30 * SECOND)
#define POLL_FIRST (100 * MS)
#define POLL_LAST (3 * SECOND)

static const struct gid no_mgid;

void assignment_take_over(struct group *group)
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
		assignment->mgid = no_mgid;
	group->outdated = group->phase == PHASE_ASKING;
	group->errand = ERRAND_NONE;
}

/* A record must not outlive its group: followers would join whatever gets that MGID next. */
bool assignment_must_withdraw(const struct group *group, bool wanted)
{
	const struct assignment *assignment = group->assignment;

	if (!assignment->published || !port_can_ask(group->key.site->port))
		return false;
	return !wanted || group->stale || (!group->member && gid_is_zero(&assignment->mgid));
}

bool assignment_lacks_umad(struct group *group)
{
	int error = group->key.site->port->facts.umad_error;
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

bool assignment_may_join(const struct group *group)
{
	return group->assignment->is_owner || !gid_is_zero(&group->assignment->mgid);
}

void assignment_joined(struct core *core, struct group *group, const struct gid *mgid)
{
	struct assignment *assignment = group->assignment;

	if (gid_is_zero(&assignment->mgid))
		assignment->record.birth = larger(core->now, assignment->record.birth + 1);
	assignment->mgid = *mgid;
	group->errand = ERRAND_CHECK;
	group_save(core, group);
}

void assignment_checked(struct group *group)
{
	group->errand = group->assignment->is_owner ? ERRAND_PUBLISH : ERRAND_LOOK_UP;
}

void assignment_left(struct group *group)
{
	group->assignment->mgid = no_mgid;
	group->assignment->due_at = 0;
}

void assignment_hurry(struct group *group)
{
	struct assignment *assignment = group->assignment;

	if (assignment->is_owner || group->member || !gid_is_zero(&assignment->mgid) ||
	    group->phase != PHASE_IDLE)
		return;
	assignment->poll_delay = 0;
	group->errand = ERRAND_LOOK_UP;
}

void assignment_lose(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;
	struct gid old = assignment->mgid;

	group->suspect = false;
	assignment->stale_stamp = 0;
	assignment->poll_delay = 0;
	assignment_left(group);
	if (gid_is_zero(&old))
		return;
	assignment->wary = !assignment->is_owner;
	group_save(core, group);
	debt_add(core, group->key.site, &old, SPACE_UDP, group->send_only);
}

struct service_record assignment_request(struct core *core, struct group *group)
{
	struct assignment *assignment = group->assignment;
	struct service_record *record = &assignment->record;
	struct service_record wanted;

	if (group->errand == ERRAND_PUBLISH) {
		record->owner = group->key.site->port->facts.gid;
		record->pkey = group->key.site->link.mapping.pkey;
		record->mgid = assignment->mgid;
		record->mlid = group->attachment.mlid;
		record->stamp = larger(core->now, record->stamp + 1);
		if (!assignment->published) {
			assignment->published = true;
			group_save(core, group);
		}
	}
	wanted = *record;
	wanted.name = group->key.mgid;
	if (group->errand == ERRAND_LOOK_UP)
		wanted.pkey = group->key.site->link.mapping.pkey;
	return wanted;
}

static void settle(struct core *core, struct group *group)
{
	group->assignment->due_at = core->now + RENEWAL;
	group->assignment->poll_delay = 0;
	group->assignment->wary = false;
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
		group->assignment->mgid = no_mgid;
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

static void take_look_up(struct core *core, struct group *group, const struct sa_reply *reply)
{
	struct assignment *assignment = group->assignment;
	const struct service_record *found = reply->count ? reply->services : NULL;
	const char *interface = group->key.site->link.name;

	if (reply->count > 1) {
		let_go(core, group,
		       verdict_of(REASON_AMBIGUOUS_OWNER,
				  "ports %s and %s both publish this job's group: use --assigned "
				  "on one node and "
				  "--follow on the others",
				  gid_format(&found[0].owner).text,
				  gid_format(&found[1].owner).text));
	} else if (group->member && (found ? gid_equal(&found->mgid, &assignment->mgid) &&
						     found->birth == assignment->record.birth
					   : group->usable)) {
		/* Without a record too: while this port is a member, the MGID cannot be reused. */
		settle(core, group);
	} else if (!found) {
		let_go(core, group,
		       verdict_of(REASON_NOT_PUBLISHED,
				  "no owner has published this job's group in the partition of %s: "
				  "run 'alloc "
				  "--assigned' on one node, with the same user and job name",
				  interface));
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
		group->errand = ERRAND_INSPECT;
	}
}

static void take_inspection(struct core *core, struct group *group, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	const struct site *site = group->key.site;
	struct evidence evidence = {
		.link = &site->link,
		.port = &site->port->facts,
		.space = SPACE_UDP,
		.mgid = &group->assignment->mgid,
		.asked_sa = true,
		.broadcast = site->readiness.has_broadcast ? &site->readiness.broadcast : NULL,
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
	if (verdict.reason != REASON_REFUSED)
		let_go(core, group, verdict);
	else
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
		    group->key.site->port->facts.umad_error ||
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
		if (assignment->group->key.site->port == port && gid_equal(&assignment->mgid, mgid))
			return true;
	return false;
}
