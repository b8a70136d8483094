#include "mcastd/core/memory.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/group.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/site.h"
#include "mcastd/core/strays.h"

struct group_memory group_remember(const struct group *group)
{
	const struct assignment *assignment = group->assignment;
	struct group_memory memory = {
		.port_guid = group->key.site->port_guid,
		.pkey = group->key.site->link.mapping.pkey,
		.space = group->key.space,
		.mgid = group->key.mgid,
		.is_job_assigned = group->key.is_job_assigned,
		.send_only = group->send_only,
		.lost = group->lost,
		.mlid = assignment && assignment->stage ? assignment->record.mlid
							: group->wished_mlid,
		.mtu = group->attachment.mtu,
		.rate = group->attachment.rate,
		.generation = group->generation,
		.fingerprint = group->fingerprint,
	};

	if (assignment) {
		memory.assigned_mgid = assignment->mgid;
		memory.birth = assignment->record.birth;
		memory.is_owner = assignment->is_owner;
		memory.published = assignment->published;
	}
	return memory;
}

/* Two interfaces can share a port and a partition: the one where the group is held comes first. */
static struct group *find_place(struct core *core, const struct group_memory *memory)
{
	struct group_key key = { NULL, memory->mgid, memory->space, memory->is_job_assigned };
	struct site *site, *any = NULL;

	TAILQ_FOREACH(site, &core->sites, entry) {
		struct group *group;

		if (!site_is_live(site) || !site->port || site->port_guid != memory->port_guid ||
		    site->link.mapping.pkey != memory->pkey)
			continue;
		key.site = any = site;
		group = group_find(core, &key);
		if (group)
			return group;
	}
	return any ? group_get(core, &key) : NULL;
}

static void restore_assignment(struct core *core, struct group *group,
			       const struct group_memory *memory)
{
	struct assignment *assignment = group->assignment;

	assignment->is_owner |= memory->is_owner;
	assignment->published = memory->published;
	assignment->wary = !assignment->is_owner && memory->generation;
	assignment->mgid = assignment->record.mgid = memory->assigned_mgid;
	if (!gid_is_zero(&assignment->mgid))
		assignment->stage = memory->generation ? STAGE_IN_USE : STAGE_NEW;
	assignment->record.birth = memory->birth;
	assignment->record.mlid = memory->mlid;
	assignment->record.pkey = memory->pkey;
	if (memory->is_owner)
		assignment->record.owner = group->key.site->port->facts.gid;
	if (memory->is_owner && gid_is_zero(&assignment->mgid))
		strays_suspect(core, group->key.site); /* its Set may have been in flight */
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

bool group_restore(struct core *core, const struct group_memory *memory)
{
	struct group *group = find_place(core, memory);

	if (!group) {
		core->link_assigned_ended |= mgid_is_link_assigned(&memory->mgid) ||
					     mgid_is_link_assigned(&memory->assigned_mgid);
		if (mgid_is_assigned(&memory->mgid) && (memory->lost || memory->generation))
			mark_lost(core, &memory->mgid);
		return false;
	}
	group->saved = true;
	group->send_only = memory->send_only;
	group->generation = memory->generation;
	group->fingerprint = memory->fingerprint;
	group->confirmed_mlid = group->attachment.mlid = memory->mlid;
	group->attachment.mtu = memory->mtu;
	group->attachment.rate = memory->rate;
	group_wish(group, memory->mlid);
	if (group->assignment) {
		restore_assignment(core, group, memory);
	} else {
		group->debt = !site_is_roce(group->key.site);
		group->suspect = group_is_perishable(group);
		group->lost = memory->lost;
	}
	group_resume(core, group);
	return true;
}
