#include "mcastd/core/member/table.h"

#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/places.h"

struct membership *member_find(const struct core *core, const struct membership_key *key)
{
	struct membership *member;

	HASH_FIND(hh, core->members, key, sizeof(*key), member);
	return member;
}

static struct membership_queue *queue_of(struct interface *interface, struct next next)
{
	return next.is_urgent ? &interface->urgent_queues[next.step]
			      : &interface->queues[next.step];
}

static void enqueue(struct membership *member)
{
	TAILQ_INSERT_TAIL(queue_of(member->key.interface, member->state.next), member, entry);
	member->key.interface->counts[member->state.next.step]++;
}

static void dequeue(struct membership *member, struct next from)
{
	TAILQ_REMOVE(queue_of(member->key.interface, from), member, entry);
	member->key.interface->counts[from.step]--;
}

void member_requeue(struct core *core, struct membership *member, struct next from)
{
	dequeue(member, from);
	enqueue(member);
	member->since = core->now;
	core->moves++;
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
	enqueue(member);
	key->interface->users++;
	key->interface->shown[STATE_HIDDEN]++;
	core->counters.groups[STATE_HIDDEN][REASON_NONE]++;
	return member;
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
	member->key.interface->shown[member->shown_state]--;
	dequeue(member, member->state.next);
	feed_skip(core, member);
	HASH_DEL(core->members, member);
	member->is_gone = true;
	feed_retire(core, member);
}

struct membership *member_twin_on(const struct core *core, struct interface *interface,
				  const struct membership *member)
{
	struct membership_key key = member->key;

	key.interface = interface;
	return interfaces_are_twins(interface, member->key.interface) ? member_find(core, &key)
								      : NULL;
}

bool member_has_held_twin(const struct core *core, const struct membership *member)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		const struct membership *twin = member_twin_on(core, interface, member);

		if (twin && twin->holds)
			return true;
	}
	return false;
}

/* Twins share one line, from which no hold's generation may fall. */
static struct history shared_history(const struct core *core, const struct membership *member)
{
	struct history history = member->history;
	struct interface *interface;

	if (!member->holds)
		history.generation = 0;
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		const struct membership *twin = member_twin_on(core, interface, member);

		if (!twin || !twin->holds)
			continue;
		history_merge(&history, &twin->history, false);
		if (twin->history.wanted_mlid && !state_is_member(&member->state) &&
		    (!member->holds || state_is_member(&twin->state) ||
		     interface_is_blocked(member->key.interface))) {
			history.wanted_mlid = twin->history.wanted_mlid;
			history.attachment = twin->history.attachment;
		}
	}
	return history;
}

struct stored_membership member_to_store(const struct core *core, const struct membership *member)
{
	const struct assignment *assignment = member->assignment;
	struct history history = shared_history(core, member);
	struct stored_membership stored = {
		.port_guid = member->key.interface->port_guid,
		.pkey = member->key.interface->link.mapping.pkey,
		.space = member->key.space,
		.mgid = member->key.mgid,
		.is_job_assigned = member->key.is_job_assigned,
		.send_only = member->state.send_only,
		.lost = member->state.is_lost,
		.mlid = history.wanted_mlid,
		.mtu = history.attachment.mtu,
		.rate = history.attachment.rate,
		.generation = history.generation,
		.fingerprint = history.fingerprint,
	};

	if (!assignment)
		return stored;
	stored.assigned_mgid = assignment->mgid;
	stored.lost = !assignment->claims_mgid && !gid_is_zero(&assignment->mgid);
	stored.mlid = assignment->claims_mgid ? assignment->record.mlid : stored.mlid;
	stored.birth = assignment->record.birth;
	stored.is_owner = assignment->is_owner;
	stored.published = assignment->is_published;
	return stored;
}

void member_store(struct core *core, struct membership *member)
{
	struct stored_membership stored = member_to_store(core, member);

	member->is_stored = true;
	interface_list(core, member->key.interface);
	core->actions->store(core->context, &stored, false);
}

bool member_write(struct core *core, struct membership *member)
{
	if (!member->is_stored)
		member_store(core, member);
	member->is_written = member->is_written || core->actions->write_stored(core->context);
	return member->is_written;
}

static void unstore(struct core *core, const struct membership *member)
{
	struct stored_membership stored = member_to_store(core, member);
	struct interface *interface;

	core->actions->store(core->context, &stored, true);
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct membership *twin = member_twin_on(core, interface, member);

		if (twin && twin->is_stored)
			member_store(core, twin);
	}
}

void member_destroy(struct core *core, struct membership *member)
{
	if (member->is_stored)
		unstore(core, member);
	core->moves++;
	take_out(core, member);
}

void members_free(struct core *core)
{
	while (core->members)
		take_out(core, core->members);
	feed_bury(core);
}
