#include "mcastd/core/stored.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/group.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/strays.h"

struct stored_membership group_to_store(const struct group *group)
{
	const struct assignment *assignment = group->assignment;
	struct stored_membership stored = {
		.port_guid = group->key.interface->port_guid,
		.pkey = group->key.interface->link.mapping.pkey,
		.space = group->key.space,
		.mgid = group->key.mgid,
		.is_job_assigned = group->key.is_job_assigned,
		.send_only = group->send_only,
		.lost = group->lost,
		.mlid = assignment && assignment->stage ? assignment->record.mlid
							: group->wanted_mlid,
		.mtu = group->attachment.mtu,
		.rate = group->attachment.rate,
		.generation = group->generation,
		.fingerprint = group->fingerprint,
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
static struct group *find_place(struct core *core, const struct stored_membership *stored)
{
	struct group_key key = { NULL, stored->mgid, stored->space, stored->is_job_assigned };
	struct interface *interface, *any = NULL;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct group *group;

		if (!interface_is_live(interface) || !interface->port ||
		    interface->port_guid != stored->port_guid ||
		    interface->link.mapping.pkey != stored->pkey)
			continue;
		key.interface = any = interface;
		group = group_find(core, &key);
		if (group)
			return group;
	}
	return any ? group_get(core, &key) : NULL;
}

static void restore_assignment(struct core *core, struct group *group,
			       const struct stored_membership *stored)
{
	struct assignment *assignment = group->assignment;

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
		assignment->record.owner = group->key.interface->port->facts.gid;
	if (stored->is_owner && gid_is_zero(&assignment->mgid))
		strays_suspect(core, group->key.interface); /* its Set may have been in flight */
	group->debt = group->suspect = !gid_is_zero(&assignment->mgid);
	group->errand = ERRAND_NONE;
	if (!group->holds || assignment_can_regain(core, group))
		group_lose(core, group);
}

/* The holds of an a01b MGID are now on another port, or on none: its membership cannot be there. */
static void mark_lost(struct core *core, const struct gid *mgid)
{
	FOR_EACH_GROUP(group, core) {
		if (!group->holds || group->saved || !gid_equal(&group->key.mgid, mgid))
			continue;
		group->lost = true;
		group_save(core, group);
		group_review(core, group);
	}
}

bool group_restore(struct core *core, const struct stored_membership *stored)
{
	struct group *group = find_place(core, stored);

	if (!group) {
		core->link_assigned_ended |= mgid_is_link_assigned(&stored->mgid) ||
					     mgid_is_link_assigned(&stored->assigned_mgid);
		if (mgid_is_assigned(&stored->mgid) && (stored->lost || stored->generation))
			mark_lost(core, &stored->mgid);
		return false;
	}
	group->saved = true;
	group->send_only = stored->send_only;
	group->generation = stored->generation;
	group->fingerprint = stored->fingerprint;
	group->confirmed_mlid = group->attachment.mlid = stored->mlid;
	group->attachment.mtu = stored->mtu;
	group->attachment.rate = stored->rate;
	group_want_mlid(group, stored->mlid);
	if (group->assignment) {
		restore_assignment(core, group, stored);
	} else {
		group->debt = !interface_is_roce(group->key.interface);
		group->suspect = group_is_perishable(group);
		group->lost = stored->lost;
	}
	group_resume(core, group);
	return true;
}
