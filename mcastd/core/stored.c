#include "mcastd/core/stored.h"

#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/strays.h"
#include "mcastd/core/topology.h"

struct stored_membership member_to_store(const struct membership *member)
{
	const struct assignment *assignment = member->assignment;
	struct stored_membership stored = {
		.port_guid = member->key.interface->port_guid,
		.pkey = member->key.interface->link.mapping.pkey,
		.space = member->key.space,
		.mgid = member->key.mgid,
		.is_job_assigned = member->key.is_job_assigned,
		.send_only = member->send_only,
		.lost = member->lost,
		.mlid = assignment && assignment->stage ? assignment->record.mlid
							: member->wanted_mlid,
		.mtu = member->attachment.mtu,
		.rate = member->attachment.rate,
		.generation = member->generation,
		.fingerprint = member->fingerprint,
	};

	if (assignment) {
		stored.assigned_mgid = assignment->mgid;
		stored.birth = assignment->record.birth;
		stored.is_owner = assignment->is_owner;
		stored.published = assignment->published;
	}
	return stored;
}

/* Two interfaces can share a port and a partition: the one where the group is held comes first. */
static struct membership *find_place(struct core *core, const struct stored_membership *stored)
{
	struct membership_key key = { NULL, stored->mgid, stored->space, stored->is_job_assigned };
	struct interface *interface, *any = NULL;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct membership *member;

		if (!interface_is_live(interface) || !interface->port ||
		    interface->port_guid != stored->port_guid ||
		    interface->link.mapping.pkey != stored->pkey)
			continue;
		key.interface = any = interface;
		member = member_find(core, &key);
		if (member)
			return member;
	}
	return any ? member_get(core, &key) : NULL;
}

static void restore_assignment(struct core *core, struct membership *member,
			       const struct stored_membership *stored)
{
	struct assignment *assignment = member->assignment;

	assignment->is_owner |= stored->is_owner;
	assignment->published = stored->published;
	assignment->wary = !assignment->is_owner && stored->generation;
	assignment->mgid = assignment->record.mgid = stored->assigned_mgid;
	if (!gid_is_zero(&assignment->mgid))
		assignment->stage = stored->generation ? STAGE_IN_USE : STAGE_NEW;
	assignment->record.birth = stored->birth;
	assignment->record.mlid = stored->mlid;
	assignment->record.pkey = stored->pkey;
	if (stored->is_owner)
		assignment->record.owner = member->key.interface->port->facts.gid;
	if (stored->is_owner && gid_is_zero(&assignment->mgid))
		strays_suspect(core, member->key.interface); /* its Set may have been in flight */
	member->debt = member->suspect = !gid_is_zero(&assignment->mgid);
	member->errand = ERRAND_NONE;
	if (!member->holds || assignment_can_regain(core, member))
		member_lose(core, member);
}

/* The holds of an a01b MGID are now on another port, or on none: its membership cannot be there. */
static void mark_lost(struct core *core, const struct gid *mgid)
{
	FOR_EACH_MEMBER(member, core) {
		if (!member->holds || member->saved || !gid_equal(&member->key.mgid, mgid))
			continue;
		member->lost = true;
		member_save(core, member);
		member_review(core, member);
	}
}

static bool member_restore(struct core *core, const struct stored_membership *stored)
{
	struct membership *member = find_place(core, stored);

	if (!member) {
		core->link_assigned_ended |= mgid_is_link_assigned(&stored->mgid) ||
					     mgid_is_link_assigned(&stored->assigned_mgid);
		if (mgid_is_assigned(&stored->mgid) && (stored->lost || stored->generation))
			mark_lost(core, &stored->mgid);
		return false;
	}
	member->saved = true;
	member->send_only = stored->send_only;
	member->generation = stored->generation;
	member->fingerprint = stored->fingerprint;
	member->confirmed_mlid = member->attachment.mlid = stored->mlid;
	member->attachment.mtu = stored->mtu;
	member->attachment.rate = stored->rate;
	member_want_mlid(member, stored->mlid);
	if (member->assignment) {
		restore_assignment(core, member, stored);
	} else {
		member->debt = !interface_is_roce(member->key.interface);
		member->suspect = member_is_perishable(member);
		member->lost = stored->lost;
	}
	member_resume(core, member);
	return true;
}

void core_restore(struct core *core, const struct stored_membership *stored, size_t count)
{
	for (size_t i = 0; i < count; i++)
		member_restore(core, &stored[i]);
}

void core_visit_stored(const struct core *core, stored_visitor *visit, void *context)
{
	FOR_EACH_MEMBER(member, core) {
		struct stored_membership stored = member_to_store(member);

		if (member->saved)
			visit(&stored, context);
	}
}
