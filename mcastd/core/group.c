#include "mcastd/core/group.h"

#include "mcastd/core/choice.h"
#include "mcastd/core/feed.h"
#include "mcastd/core/holds.h"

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

struct group *group_find(const struct core *core, const struct group_key *key)
{
	struct group *group;

	HASH_FIND(hh, core->groups, key, sizeof(*key), group);
	return group;
}

struct group *group_get(struct core *core, const struct group_key *key)
{
	struct group *group = group_find(core, key);

	if (group)
		return group;
	group = allocate(1, sizeof(*group));
	group->key = *key;
	group->address = (struct address){ ADDRESS_MGID, key->mgid };
	HASH_ADD(hh, core->groups, key, sizeof(*key), group);
	TAILQ_INSERT_TAIL(&key->interface->queues[PHASE_IDLE], group, entry);
	key->interface->counts[PHASE_IDLE]++;
	key->interface->users++;
	core->counters.groups[STATE_HIDDEN][REASON_NONE]++;
	if (key->is_job_assigned) {
		group->assignment = allocate(1, sizeof(*group->assignment));
		group->assignment->group = group;
		TAILQ_INSERT_TAIL(&core->assignments, group->assignment, entry);
	}
	return group;
}

static void dequeue(struct group *group)
{
	TAILQ_REMOVE(&group->key.interface->queues[group->phase], group, entry);
	group->key.interface->counts[group->phase]--;
}

static void take_out(struct core *core, struct group *group)
{
	if (group->assignment)
		TAILQ_REMOVE(&core->assignments, group->assignment, entry);
	free(group->assignment);
	free(group->detail);
	group->assignment = NULL;
	group->detail = NULL;
	core->counters.groups[group->shown_state][group->shown_reason]--;
	dequeue(group);
	feed_skip(core, group);
	HASH_DEL(core->groups, group);
	group->gone = true;
	feed_retire(core, group);
}

/* Sites in one partition of one port share a key in the saved state. */
static void forget(struct core *core, const struct group *group)
{
	const struct interface *own = group->key.interface;
	struct group_key key = group->key;

	core->actions->forget_group(core->context, group);
	TAILQ_FOREACH(key.interface, &core->interfaces, entry) {
		struct group *twin;

		if (key.interface == own || key.interface->port_guid != own->port_guid ||
		    key.interface->link.mapping.pkey != own->link.mapping.pkey)
			continue;
		twin = group_find(core, &key);
		if (twin && twin->saved)
			group_save(core, twin);
	}
}

void group_destroy(struct core *core, struct group *group)
{
	if (group->saved)
		forget(core, group);
	core->moves++;
	take_out(core, group);
}

void groups_free(struct core *core)
{
	while (core->groups)
		take_out(core, core->groups);
	feed_bury(core);
}

static uint32_t mgid_hash(const struct group *group)
{
	return (uint32_t)hash_bytes(&group->key.mgid, sizeof(group->key.mgid));
}

void group_want_mlid(struct group *group, uint16_t mlid)
{
	group->wanted_mlid = mlid;
	group->wanted_for = mgid_hash(group);
}

static void inherit_assignment(struct assignment *heir, const struct assignment *old)
{
	heir->is_owner = old->is_owner;
	heir->record = old->record;
	heir->published = old->published;
	heir->wary = old->wary || !gid_is_zero(&old->mgid);
}

void group_start_history(struct group *group, const struct group *predecessor)
{
	if (!predecessor) {
		/* Whoever asks for an a01b MGID anew vouches for it. */
		group->suspect = group->suspect && !group->lost && group->assignment;
		if (group_is_perishable(group) && !group->assignment)
			group->confirmed_mlid = 0;
		group->lost = false;
		group->lost_at = 0;
		return;
	}
	group->generation = predecessor->generation;
	group->fingerprint = predecessor->fingerprint;
	group->rejoins = predecessor->rejoins;
	group->outage_ms = predecessor->outage_ms;
	group->mlid_kept = predecessor->mlid_kept;
	group->confirmed_mlid = predecessor->confirmed_mlid;
	group->lost_at = predecessor->usable ? NEVER : predecessor->lost_at;
	if (group->assignment)
		inherit_assignment(group->assignment, predecessor->assignment);
	else
		group->lost =
			group_is_perishable(group) && (predecessor->lost || group->generation);
	if (!group->member && !group->wanted_mlid) {
		group->wanted_mlid = predecessor->wanted_mlid;
		group->wanted_for = predecessor->wanted_for;
		group->attachment = predecessor->attachment;
	}
	/* A stand-in only passes the wish on. */
	if (group->key.interface->link.index && group->wanted_for != mgid_hash(group))
		group->wanted_mlid = 0;
}

void group_enter(struct core *core, struct group *group, enum phase phase)
{
	if (group->phase == phase)
		return;
	dequeue(group);
	TAILQ_INSERT_TAIL(&group->key.interface->queues[phase], group, entry);
	group->key.interface->counts[phase]++;
	group->phase = (uint8_t)phase;
	group->since = core->now;
	group->unseen = false;
	core->moves++;
}

const struct gid *group_mgid(const struct group *group)
{
	return group->assignment ? &group->assignment->mgid : &group->key.mgid;
}

bool group_is_perishable(const struct group *group)
{
	return group->key.is_job_assigned || mgid_is_assigned(&group->key.mgid);
}

bool group_matches(const struct group *group, const struct group_record *record, uint16_t mlid)
{
	return record->mlid == mlid &&
	       (record->pkey | PKEY_FULL) == group->key.interface->link.mapping.pkey;
}

struct address_text group_title(const struct group *group)
{
	struct address_text title = { "the assigned group" };

	if (!group->key.is_job_assigned)
		return address_format(&group->address);
	text_append(title.text, sizeof(title.text), " of %.70s",
		    group->holds ? group->holds->holder->label : "a job");
	return title;
}

uint8_t group_join_state(const struct group *group)
{
	return group->send_only ? JOIN_SEND_ONLY : JOIN_FULL;
}

void group_set_verdict(struct group *group, const struct verdict *verdict)
{
	free(group->detail);
	group->reason = verdict ? (uint8_t)verdict->reason : REASON_NONE;
	group->detail = verdict ? copy_text(verdict->detail) : NULL;
}

void group_save(struct core *core, struct group *group)
{
	group->saved = true;
	core->actions->save_group(core->context, group);
}

static struct status status_for(enum reason reason, const char *detail)
{
	return (struct status){ reason_state(reason), reason, reason ? detail : NULL };
}

static struct status own_obstacle(const struct hold *hold)
{
	const char *rejection = interface_rejects(hold->group->key.interface,
						  &hold->selection->terms, &hold->address);

	if (rejection)
		return status_for(REASON_REFUSED, rejection);
	return hold_is_gated(hold) ? limited_status : status_for(REASON_NONE, NULL);
}

struct status group_status(const struct group *group)
{
	const struct interface *interface = group->key.interface;
	struct status status = { group->change ? STATE_LEFT : STATE_HIDDEN, REASON_NONE, NULL };

	if (!group->holds)
		return status;
	if (group->lost)
		return lost_status;
	if (interface->obstacle.reason)
		return status_for(interface->obstacle.reason, interface->obstacle.detail);
	FOR_EACH_HOLD(hold, group) {
		status = own_obstacle(hold);
		if (!status.reason)
			break;
	}
	if (status.reason)
		return status;
	if (group->usable)
		return (struct status){ STATE_JOINED, REASON_NONE, NULL };
	if (interface->trouble.reason)
		return status_for(interface->trouble.reason, interface->trouble.detail);
	return status_for(group->reason, group->detail);
}

struct status hold_status(const struct hold *hold)
{
	struct status own = own_obstacle(hold);

	return own.reason && !hold->group->key.interface->obstacle.reason
		       ? own
		       : group_status(hold->group);
}

void group_show(struct core *core, struct group *group)
{
	struct status status = group_status(group);

	if (group->lost_at == NEVER)
		group->lost_at = core->now;
	if (status.state == group->shown_state && status.reason == group->shown_reason)
		return;
	core->counters.groups[group->shown_state][group->shown_reason]--;
	core->counters.groups[status.state][status.reason]++;
	group->shown_state = (uint8_t)status.state;
	group->shown_reason = (uint8_t)status.reason;
	feed_touch(core, group);
}

static uint32_t fingerprint(const struct group *group)
{
	const struct interface *interface = group->key.interface;
	uint64_t parts[] = {
		hash_bytes(group_mgid(group), sizeof(struct gid)),
		interface->port_guid,
		group->attachment.mlid,
		group->attachment.qkey,
		group->attachment.sl,
		interface->partition.index,
		group->assignment ? group->assignment->record.birth : 0,
	};

	return (uint32_t)hash_bytes(parts, sizeof(parts));
}

static void end_outage(struct core *core, struct group *group)
{
	struct counters *counters = &core->counters;
	usec outage = core->now - group->lost_at;

	group->lost_at = 0;
	group->rejoins++;
	group->outage_ms = (uint32_t)smaller(outage / MS, UINT32_MAX);
	group->mlid_kept = group->confirmed_mlid == group->attachment.mlid;
	counters->rejoins++;
	counters->mlid_changes += !group->mlid_kept;
	counters->outage_total += outage;
	for (size_t i = 0; i < OUTAGE_BUCKETS; i++)
		counters->outages[i] += outage <= outage_bounds[i];
}

void group_confirm(struct core *core, struct group *group)
{
	uint32_t now_attached = fingerprint(group);

	if (group->lost_at)
		end_outage(core, group);
	group->usable = true;
	group->doubted = false;
	group->attempts = 0;
	group->confirmed_mlid = group->attachment.mlid;
	group_want_mlid(group, group->attachment.mlid);
	group_set_verdict(group, NULL);
	if (!group->generation || group->fingerprint != now_attached) {
		group->generation++;
		group->fingerprint = now_attached;
		group_save(core, group);
		if (group->shown_state == STATE_JOINED)
			feed_touch(core, group);
	}
}
