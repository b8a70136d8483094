#include "mcastd/core/sa/strays.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"

struct stored_membership strays_to_store(const struct interface *interface)
{
	return (struct stored_membership){ .port_guid = interface->port_guid,
					   .pkey = interface->link.mapping.pkey,
					   .space = SPACE_UDP };
}

void strays_suspect(struct core *core, struct interface *interface)
{
	struct stored_membership stored = strays_to_store(interface);

	if (!interface->strays_at) {
		interface->users++;
		core->actions->store(core->context, &stored, false);
	}
	if (interface->strays_query)
		interface->strays_query->is_outdated = true;
	interface->strays_at = core->now + KERNEL_PATIENCE;
	core->moves++;
}

static void end_search(struct core *core, struct interface *interface)
{
	struct stored_membership stored = strays_to_store(interface);
	const struct interface *twin;

	interface->strays_at = 0;
	interface->users--;
	TAILQ_FOREACH(twin, &core->interfaces, entry)
		if (twin->strays_at && interfaces_are_twins(twin, interface))
			return;
	core->actions->store(core->context, &stored, true);
}

static bool is_claimed(const struct core *core, const struct port *port, const struct gid *mgid)
{
	const struct assignment *assignment;

	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (assignment->member->key.interface->port == port && assignment->claims_mgid &&
		    gid_equal(&assignment->mgid, mgid) &&
		    (assignment->member->state.kernel || assignment->member->state.is_kept))
			return true;
	return false;
}

static bool may_be_stray(const struct core *core, const struct interface *interface,
			 const struct group_record *record)
{
	return mgid_is_assigned(&record->mgid) && record->qkey == UDP_QKEY &&
	       (record->pkey | PKEY_FULL) == interface->link.mapping.pkey &&
	       !is_claimed(core, interface->port, &record->mgid);
}

/* Joining and leaving through rdma_cm is harmless where another program holds the group. */
static void take_memberships(struct core *core, const struct query *query,
			     const struct sa_reply *reply)
{
	struct interface *interface = query->subject;

	interface->strays_query = NULL;
	for (size_t i = 0; i < reply->count; i++)
		if (may_be_stray(core, interface, &reply->groups[i]))
			member_owe(core,
				   &(struct membership_key){ interface, reply->groups[i].mgid,
							     SPACE_UDP, false },
				   false);
	if (query->is_outdated || reply->outcome >= SA_SILENT || interface_is_blocked(interface))
		interface->strays_at = core->now + KERNEL_PATIENCE;
	else
		end_search(core, interface);
}

void strays_run(struct core *core, struct interface *interface)
{
	struct interface *heir;

	if (!interface->strays_at || interface->strays_query)
		return;
	heir = interface_heir(core, interface);
	if (heir)
		strays_suspect(core, heir);
	if (heir || !interface->port || interface->port->facts.umad_error)
		end_search(core, interface);
	else if (!interface_is_blocked(interface) && core_is_due(core, interface->strays_at))
		interface->strays_query =
			query_start(core, interface->port, QUERY_TABLE,
				    &(struct sa_request){ .operation = SA_LIST_MEMBERSHIPS },
				    take_memberships, interface);
}
