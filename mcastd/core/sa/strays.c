#include "mcastd/core/sa/strays.h"

#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/query.h"

/* Long enough for the kernel's last copy of a request to have gone out. */
#define HUNT_DELAY (4 * SECOND)

void strays_suspect(struct core *core, struct interface *interface)
{
	debt_add(core, interface, &(struct gid){ 0 }, SPACE_UDP, false);
}

bool member_stands_for_strays(const struct membership *member)
{
	return !member->holds && !member->assignment && gid_is_zero(&member->key.mgid);
}

/* Joining and leaving through rdma_cm is harmless where another program holds the group. */
static void take_memberships(struct core *core, const struct query *query,
			     const struct sa_reply *reply)
{
	struct membership *member = query->subject;
	struct interface *interface = member->key.interface;

	for (size_t i = 0; i < reply->count; i++) {
		const struct group_record *record = &reply->groups[i];

		if (mgid_is_assigned(&record->mgid) && record->qkey == UDP_QKEY &&
		    (record->pkey | PKEY_FULL) == interface->link.mapping.pkey &&
		    !assignment_holding(core, interface->port, &record->mgid))
			debt_add(core, interface, &record->mgid, SPACE_UDP, false);
	}
	member->debt = member->outdated || reply->outcome >= SA_SILENT;
	member->outdated = false;
	member_resume(core, member);
}

void strays_run(struct core *core, struct interface *interface)
{
	struct membership *member = TAILQ_FIRST(&interface->queues[PHASE_STRAYS]);

	if (!member || !core_is_due(core, member->since + HUNT_DELAY))
		return;
	member_enter(core, member, PHASE_ASKING);
	query_start(core, interface->port, QUERY_TABLE,
		    &(struct sa_request){ .operation = SA_LIST_MEMBERSHIPS }, take_memberships,
		    member);
}
