#include "mcastd/core/member/table.h"

#include "mcastd/core/holds/choice.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/stored.h"

const usec outage_bounds[OUTAGE_BUCKETS] = { 100 * MS,	 250 * MS,    500 * MS,	   SECOND,
					     5 * SECOND, 15 * SECOND, 60 * SECOND, 300 * SECOND };

static const struct status limited_status = {
	STATE_WAITING, REASON_LIMITED_MEMBER,
	"require-full is set, but this port is a limited (partial) member of the partition: make "
	"it a full member in partitions.conf, or drop require-full"
};

static const struct status lost_status = {
	STATE_LOST, REASON_ASSIGNED_MGID_GONE,
	"the SA assigned this MGID, and the membership is gone or was refused; the same value may "
	"now name a stranger's group, so it is not tried again until every holder has left it: "
	"get the new MGID from its owner"
};

struct membership *member_find(const struct core *core, const struct membership_key *key)
{
	struct membership *member;

	HASH_FIND(hh, core->members, key, sizeof(*key), member);
	return member;
}

struct membership *member_get(struct core *core, const struct membership_key *key)
{
	struct membership *member = member_find(core, key);

	if (member)
		return member;
	member = allocate(1, sizeof(*member));
	member->key = *key;
	member->address = (struct address){ ADDRESS_MGID, key->mgid };
	HASH_ADD(hh, core->members, key, sizeof(*key), member);
	TAILQ_INSERT_TAIL(&key->interface->queues[PHASE_IDLE], member, entry);
	key->interface->counts[PHASE_IDLE]++;
	key->interface->users++;
	core->counters.groups[STATE_HIDDEN][REASON_NONE]++;
	if (key->is_job_assigned) {
		member->assignment = allocate(1, sizeof(*member->assignment));
		member->assignment->member = member;
		TAILQ_INSERT_TAIL(&core->assignments, member->assignment, entry);
	}
	return member;
}

static void dequeue(struct membership *member)
{
	TAILQ_REMOVE(&member->key.interface->queues[member->phase], member, entry);
	member->key.interface->counts[member->phase]--;
}

static void take_out(struct core *core, struct membership *member)
{
	if (member->assignment)
		TAILQ_REMOVE(&core->assignments, member->assignment, entry);
	free(member->assignment);
	free(member->detail);
	member->assignment = NULL;
	member->detail = NULL;
	core->counters.groups[member->shown_state][member->shown_reason]--;
	dequeue(member);
	feed_skip(core, member);
	HASH_DEL(core->members, member);
	member->gone = true;
	feed_retire(core, member);
}

/* Sites in one partition of one port share a key in the saved state. */
static void forget(struct core *core, const struct membership *member)
{
	const struct interface *own = member->key.interface;
	struct membership_key key = member->key;

	struct stored_membership stored = member_to_store(member);
	core->actions->store(core->context, &stored, true);
	TAILQ_FOREACH(key.interface, &core->interfaces, entry) {
		struct membership *twin;

		if (key.interface == own || key.interface->port_guid != own->port_guid ||
		    key.interface->link.mapping.pkey != own->link.mapping.pkey)
			continue;
		twin = member_find(core, &key);
		if (twin && twin->saved)
			member_save(core, twin);
	}
}

void member_destroy(struct core *core, struct membership *member)
{
	if (member->saved)
		forget(core, member);
	core->moves++;
	take_out(core, member);
}

void members_free(struct core *core)
{
	while (core->members)
		take_out(core, core->members);
	feed_bury(core);
}

static uint32_t mgid_hash(const struct membership *member)
{
	return (uint32_t)hash_bytes(&member->key.mgid, sizeof(member->key.mgid));
}

void member_want_mlid(struct membership *member, uint16_t mlid)
{
	member->wanted_mlid = mlid;
	member->wanted_for = mgid_hash(member);
}

static void inherit_assignment(struct assignment *heir, const struct assignment *old)
{
	heir->is_owner = old->is_owner;
	heir->record = old->record;
	heir->published = old->published;
	heir->wary = old->wary || !gid_is_zero(&old->mgid);
}

void member_start_history(struct membership *member, const struct membership *predecessor)
{
	if (!predecessor) {
		/* Whoever asks for an a01b MGID anew vouches for it. */
		member->suspect = member->suspect && !member->lost && member->assignment;
		if (member_is_perishable(member) && !member->assignment)
			member->confirmed_mlid = 0;
		member->lost = false;
		member->lost_at = 0;
		return;
	}
	member->generation = predecessor->generation;
	member->fingerprint = predecessor->fingerprint;
	member->rejoins = predecessor->rejoins;
	member->outage_ms = predecessor->outage_ms;
	member->mlid_kept = predecessor->mlid_kept;
	member->confirmed_mlid = predecessor->confirmed_mlid;
	member->lost_at = predecessor->usable ? NEVER : predecessor->lost_at;
	if (member->assignment)
		inherit_assignment(member->assignment, predecessor->assignment);
	else
		member->lost =
			member_is_perishable(member) && (predecessor->lost || member->generation);
	if (!member->is_member && !member->wanted_mlid) {
		member->wanted_mlid = predecessor->wanted_mlid;
		member->wanted_for = predecessor->wanted_for;
		member->attachment = predecessor->attachment;
	}
	/* A stand-in only passes the wish on. */
	if (member->key.interface->link.index && member->wanted_for != mgid_hash(member))
		member->wanted_mlid = 0;
}

void member_enter(struct core *core, struct membership *member, enum phase phase)
{
	if (member->phase == phase)
		return;
	dequeue(member);
	TAILQ_INSERT_TAIL(&member->key.interface->queues[phase], member, entry);
	member->key.interface->counts[phase]++;
	member->phase = (uint8_t)phase;
	member->since = core->now;
	member->unseen = false;
	core->moves++;
}

const struct gid *member_mgid(const struct membership *member)
{
	return member->assignment ? &member->assignment->mgid : &member->key.mgid;
}

bool member_is_perishable(const struct membership *member)
{
	return member->key.is_job_assigned || mgid_is_assigned(&member->key.mgid);
}

bool member_matches(const struct membership *member, const struct group_record *record,
		    uint16_t mlid)
{
	return record->mlid == mlid &&
	       (record->pkey | PKEY_FULL) == member->key.interface->link.mapping.pkey;
}

struct address_text member_title(const struct membership *member)
{
	struct address_text title = { "the assigned group" };

	if (!member->key.is_job_assigned)
		return address_format(&member->address);
	text_append(title.text, sizeof(title.text), " of %.70s",
		    member->holds ? member->holds->holder->label : "a job");
	return title;
}

uint8_t member_join_state(const struct membership *member)
{
	return member->send_only ? JOIN_SEND_ONLY : JOIN_FULL;
}

void member_set_verdict(struct membership *member, const struct verdict *verdict)
{
	free(member->detail);
	member->reason = verdict ? (uint8_t)verdict->reason : REASON_NONE;
	member->detail = verdict ? copy_text(verdict->detail) : NULL;
}

void member_save(struct core *core, struct membership *member)
{
	struct stored_membership stored = member_to_store(member);

	member->saved = true;
	core->actions->store(core->context, &stored, false);
}

static struct status status_for(enum reason reason, const char *detail)
{
	return (struct status){ reason_state(reason), reason, reason ? detail : NULL };
}

static struct status own_obstacle(const struct hold *hold)
{
	const char *rejection = link_rejects(&hold->member->key.interface->link,
					     &hold->selection->terms, &hold->address);

	if (rejection)
		return status_for(REASON_REFUSED, rejection);
	return hold_is_gated(hold) ? limited_status : status_for(REASON_NONE, NULL);
}

struct status member_status(const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	struct status status = { member->change ? STATE_LEFT : STATE_HIDDEN, REASON_NONE, NULL };

	if (!member->holds)
		return status;
	if (member->lost)
		return lost_status;
	if (interface->obstacle.reason)
		return status_for(interface->obstacle.reason, interface->obstacle.detail);
	FOR_EACH_HOLD(hold, member) {
		status = own_obstacle(hold);
		if (!status.reason)
			break;
	}
	if (status.reason)
		return status;
	if (member->usable)
		return (struct status){ STATE_JOINED, REASON_NONE, NULL };
	if (interface->trouble.reason)
		return status_for(interface->trouble.reason, interface->trouble.detail);
	return status_for(member->reason, member->detail);
}

struct status hold_status(const struct hold *hold)
{
	struct status own = own_obstacle(hold);

	return own.reason && !hold->member->key.interface->obstacle.reason
		       ? own
		       : member_status(hold->member);
}

void member_show(struct core *core, struct membership *member)
{
	struct status status = member_status(member);

	if (member->lost_at == NEVER)
		member->lost_at = core->now;
	if (status.state == member->shown_state && status.reason == member->shown_reason)
		return;
	core->counters.groups[member->shown_state][member->shown_reason]--;
	core->counters.groups[status.state][status.reason]++;
	member->shown_state = (uint8_t)status.state;
	member->shown_reason = (uint8_t)status.reason;
	feed_touch(core, member);
}

static uint32_t fingerprint(const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	uint64_t parts[] = {
		hash_bytes(member_mgid(member), sizeof(struct gid)),
		interface->port_guid,
		member->attachment.mlid,
		member->attachment.qkey,
		member->attachment.sl,
		interface->partition.index,
		member->assignment ? member->assignment->record.birth : 0,
	};

	return (uint32_t)hash_bytes(parts, sizeof(parts));
}

static void end_outage(struct core *core, struct membership *member)
{
	struct counters *counters = &core->counters;
	usec outage = core->now - member->lost_at;

	member->lost_at = 0;
	member->rejoins++;
	member->outage_ms = (uint32_t)smaller(outage / MS, UINT32_MAX);
	member->mlid_kept = member->confirmed_mlid == member->attachment.mlid;
	counters->rejoins++;
	counters->mlid_changes += !member->mlid_kept;
	counters->outage_total += outage;
	for (size_t i = 0; i < OUTAGE_BUCKETS; i++)
		counters->outages[i] += outage <= outage_bounds[i];
}

void member_confirm(struct core *core, struct membership *member)
{
	uint32_t now_attached = fingerprint(member);

	if (member->lost_at)
		end_outage(core, member);
	member->usable = true;
	member->doubted = false;
	member->attempts = 0;
	member->confirmed_mlid = member->attachment.mlid;
	member_want_mlid(member, member->attachment.mlid);
	member_set_verdict(member, NULL);
	if (!member->generation || member->fingerprint != now_attached) {
		member->generation++;
		member->fingerprint = now_attached;
		member_save(core, member);
		if (member->shown_state == STATE_JOINED)
			feed_touch(core, member);
	}
}
