/* Brings back the memberships of an earlier run. */
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/places.h"
#include "mcastd/core/sa/strays.h"

static bool is_place_of(const struct interface *interface, const struct stored_membership *stored)
{
	return interface_is_live(interface) && interface->port &&
	       interface->port_guid == stored->port_guid &&
	       interface->link.mapping.pkey == stored->pkey;
}

static struct membership_key key_of(struct interface *interface,
				    const struct stored_membership *stored)
{
	return (struct membership_key){ interface, stored->mgid, stored->space,
					stored->is_job_assigned };
}

/* Two interfaces can share a port and a partition: the one where the group is held comes first. */
static struct interface *find_place(const struct core *core, const struct stored_membership *stored)
{
	struct interface *interface, *any = NULL;

	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct membership_key key = key_of(interface, stored);

		if (!is_place_of(interface, stored))
			continue;
		if (member_find(core, &key))
			return interface;
		any = interface;
	}
	return any;
}

/* The holds of an assigned MGID are now on another port, or on none: it cannot be joined there. */
static void mark_lost(struct core *core, const struct gid *mgid)
{
	FOR_EACH_MEMBER(member, core) {
		if (!member->holds || member->is_stored || !gid_equal(&member->key.mgid, mgid))
			continue;
		member_change(core, member, EVENT_MARKED_LOST);
		member_store(core, member);
		member_review(core, member);
	}
}

static void restore_member(struct core *core, struct interface *interface,
			   const struct stored_membership *stored)
{
	struct membership_key key = key_of(interface, stored);
	struct membership *member = member_get(core, &key);
	struct history *history = &member->history;

	member->is_stored = true;
	history->generation = stored->generation;
	history->fingerprint = stored->fingerprint;
	history->confirmed_mlid = history->attachment.mlid = stored->mlid;
	history->attachment.mtu = stored->mtu;
	history->attachment.rate = stored->rate;
	history_want_mlid(member, stored->mlid);
	member_change(core, member, stored->send_only ? EVENT_AS_SEND_ONLY : EVENT_AS_FULL);
	if (stored->is_job_assigned) {
		assignment_restore(core, assignment_get(core, member), stored);
		return;
	}
	member_change(core, member, EVENT_RESTORED);
	if (stored->lost && member_is_perishable(member))
		member_change(core, member, EVENT_MARKED_LOST);
	member_review(core, member);
}

static void restore(struct core *core, const struct stored_membership *stored)
{
	struct interface *interface = find_place(core, stored);

	if (interface && gid_is_zero(&stored->mgid)) {
		strays_suspect(core, interface);
	} else if (interface) {
		restore_member(core, interface, stored);
	} else {
		core->lost_link_assigned |= mgid_is_link_assigned(&stored->mgid) ||
					    mgid_is_link_assigned(&stored->assigned_mgid);
		if (mgid_is_assigned(&stored->mgid) && (stored->lost || stored->generation))
			mark_lost(core, &stored->mgid);
	}
}

void core_restore(struct core *core, const struct stored_membership *stored, size_t count)
{
	for (size_t i = 0; i < count; i++)
		restore(core, &stored[i]);
}

void core_visit_stored(const struct core *core, stored_visitor *visit, void *context)
{
	const struct interface *interface;

	FOR_EACH_MEMBER(member, core) {
		struct stored_membership stored = member_to_store(member);

		if (member->is_stored)
			visit(&stored, context);
	}
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct stored_membership stored = strays_to_store(interface);

		if (interface->strays_at)
			visit(&stored, context);
	}
}
