#include "mcastd/core/strays.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/group.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"

/* Long enough for the kernel's last copy of a request to have gone out. */
#define HUNT_DELAY (4 * SECOND)

void strays_suspect(struct core *core, struct interface *interface)
{
	debt_add(core, interface, &(struct gid){ 0 }, SPACE_UDP, false);
}

bool group_stands_for_strays(const struct group *group)
{
	return !group->holds && !group->assignment && gid_is_zero(&group->key.mgid);
}

/* Joining and leaving through rdma_cm is harmless where another program holds the group. */
static void take_memberships(struct core *core, const struct query *query,
			     const struct sa_reply *reply)
{
	struct group *group = query->subject;
	struct interface *interface = group->key.interface;

	for (size_t i = 0; i < reply->count; i++) {
		const struct group_record *record = &reply->groups[i];

		if (mgid_is_assigned(&record->mgid) && record->qkey == UDP_QKEY &&
		    (record->pkey | PKEY_FULL) == interface->link.mapping.pkey &&
		    !assignment_holding(core, interface->port, &record->mgid))
			debt_add(core, interface, &record->mgid, SPACE_UDP, false);
	}
	group->debt = group->outdated || reply->outcome >= SA_SILENT;
	group->outdated = false;
	group_resume(core, group);
}

void strays_run(struct core *core, struct interface *interface)
{
	struct group *group = TAILQ_FIRST(&interface->queues[PHASE_STRAYS]);

	if (!group || !core_is_due(core, group->since + HUNT_DELAY))
		return;
	group_enter(core, group, PHASE_ASKING);
	query_start(core, interface->port, QUERY_TABLE,
		    &(struct sa_request){ .operation = SA_LIST_MEMBERSHIPS }, take_memberships,
		    group);
}
