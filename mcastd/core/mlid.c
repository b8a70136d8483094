#include "mcastd/core/mlid.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/failure.h"
#include "mcastd/core/group.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/join.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"
#include "mcastd/core/readiness.h"
#include "mcastd/core/strays.h"
#include "mcastd/core/table.h"

#define MLID_COUNT (MLID_LAST - MLID_FIRST + 1)

/* IPoIB refills the table from the bottom after an SM restart. */
#define CLEARANCE 256
#define TABLE_AGE_MAX (30 * SECOND)
#define SILENT_SETS_MAX 2

struct plan {
	bool used[MLID_COUNT];
	size_t groups; /* that the fabric has, or is about to have */
	size_t first, end; /* of the span to choose from, counted from MLID_FIRST */
};

/* The configuration decides a udp group's rate and MTU, or else its oldest hold: never a latecomer.
 */
static struct terms asked_limits(const struct group *group)
{
	FOR_EACH_HOLD(hold, group)
		if (!holder_is_runtime(hold->holder))
			return hold->selection->terms;
	return group->holds ? group->holds->selection->terms : (struct terms){ 0 };
}

bool mlid_needs_set(const struct core *core, const struct group *group)
{
	struct terms limits;

	if (!interface_uses_sa(group->key.interface) || group_is_perishable(group))
		return false;
	if (core->settings.mlid_mode != MLID_OFF || group->needs_status)
		return true;
	limits = asked_limits(group);
	return group->key.space == SPACE_UDP && (limits.rate || limits.mtu);
}

static void mark_used(struct plan *plan, uint16_t mlid)
{
	if (mlid >= MLID_FIRST && mlid <= MLID_LAST)
		plan->used[mlid - MLID_FIRST] = true;
}

static void survey(const struct core *core, const struct port *port, struct plan *plan)
{
	const struct sa_table *table = port->table;

	plan->groups = table ? table->count : 0;
	for (size_t i = 0; i < plan->groups; i++)
		mark_used(plan, table->records[i].mlid);
	FOR_EACH_GROUP(group, core)
		if (group->key.interface->port == port &&
		    (group->wanted_mlid || group->phase == PHASE_PLACE)) {
			mark_used(plan, group->wanted_mlid);
			plan->groups += !table_find(table, group_mgid(group));
		}
	if (core->settings.mlid_mode == MLID_RANGE) {
		plan->first = core->settings.mlid_first - MLID_FIRST;
		plan->end = core->settings.mlid_last - MLID_FIRST + 1U;
		return;
	}
	/* Low, because OpenSM rewrites every block of each switch's table up to the highest MLID.
	 */
	plan->end = smaller(2 * (plan->groups + CLEARANCE), MLID_COUNT);
	plan->first = smaller(plan->groups + CLEARANCE, plan->end / 2);
}

/* Hashing makes nodes that create one group at once agree, and others likely to differ. */
static uint16_t choose(struct plan *plan, const struct gid *mgid)
{
	size_t size = plan->end - plan->first;
	size_t start = size ? hash_bytes(mgid, sizeof(*mgid)) % size : 0;
	bool *span = plan->used + plan->first;
	bool *free_place = memchr(span + start, false, size - start);

	if (!free_place)
		free_place = memchr(span, false, start);
	if (!free_place) {
		plan->first = plan->end;
		return MLID_ANY;
	}
	*free_place = true;
	return (uint16_t)(MLID_FIRST + (free_place - plan->used));
}

void mlids_place(struct core *core, struct interface *interface)
{
	usec oldest = core->now - smaller(core->now, TABLE_AGE_MAX);
	struct plan *plan;

	if (!interface->counts[PHASE_PLACE] || !readiness_allows(core, interface, PHASE_PLACE) ||
	    table_fetch(core, interface->port, oldest) == TABLE_PENDING)
		return;
	plan = allocate(1, sizeof(*plan));
	survey(core, interface->port, plan);
	FOR_EACH_SAFE(group, &interface->queues[PHASE_PLACE], entry) {
		const struct group_record *existing =
			table_find(interface->port->table, &group->key.mgid);

		group_want_mlid(group, existing && existing->mlid ? existing->mlid
								  : choose(plan, &group->key.mgid));
		group->attachment = (struct attachment){ 0 };
		group_review(core, group);
	}
	free(plan);
}

static uint8_t pick_limit(uint8_t asked, uint8_t of_partition, uint8_t remembered, bool port_can)
{
	if (asked)
		return asked == LIMIT_PARTITION ? of_partition : asked;
	return port_can ? remembered : 0;
}

/* All else comes from the broadcast group as it is now, or rdma_cm could not join what we create.
 */
static struct group_record record_to_set(const struct core *core, const struct group *group)
{
	const struct interface *interface = group->key.interface;
	const struct port_facts *port = &interface->port->facts;
	struct group_record record = interface->readiness.broadcast;
	bool keep = core->settings.mlid_mode != MLID_OFF;
	const struct attachment *had = &group->attachment;

	record.mgid = *group_mgid(group);
	record.pkey = interface->link.mapping.pkey;
	record.mlid = keep && group->wanted_mlid != MLID_ANY ? group->wanted_mlid : 0;
	if (group->assignment && !gid_is_zero(&record.mgid))
		record.mlid = group->assignment->record.mlid;
	if (group->key.space == SPACE_UDP) {
		struct terms limits = asked_limits(group);

		record.qkey = UDP_QKEY;
		record.rate = pick_limit(limits.rate, record.rate, had->rate,
					 keep && rate_gbps(had->rate) <= port->rate);
		record.mtu = pick_limit(limits.mtu, record.mtu, had->mtu,
					keep && mtu_bytes(had->mtu) <= port->mtu);
	}
	return record;
}

/* The kernel still counts us, so after the audit's Set no join is needed, unless the MLID moved. */
static void end_repair(struct core *core, struct group *group, const struct group_record *record)
{
	group->stale = !record || record->mlid != group->attachment.mlid ||
		       record->qkey != group->attachment.qkey || record->sl != group->attachment.sl;
	group->cache_is_stale = group->stale;
	if (!record)
		return;
	attachment_adopt(group, record);
	group_want_mlid(group, record->mlid);
	if (!group->stale)
		group_confirm(core, group);
}

static void note_outcome(struct group *group, const struct sa_reply *reply)
{
	group->has_set = true;
	group->needs_status = false;
	group->set_outcome =
		(uint8_t)(reply_group(reply) || reply->outcome ? reply->outcome : SA_REFUSED);
	group->set_status = reply->status;
}

/* There is no join without this Set, so it is repeated until it is answered. */
static void take_assigned(struct core *core, const struct query *query,
			  const struct sa_reply *reply)
{
	struct group *group = query->subject;
	bool is_answered = !group->outdated && reply->outcome < SA_SILENT;

	group->outdated = false;
	group_enter(core, group, PHASE_IDLE);
	if (gid_is_zero(&query->request.group.mgid) && (!is_answered || query->tries > 1))
		strays_suspect(core, group->key.interface);
	if (reply->outcome == SA_SILENT)
		readiness_distrust(group->key.interface);
	if (!is_answered) {
		assignment_lose(core, group);
	} else if (!assignment_take_set(core, group, reply_group(reply))) {
		note_outcome(group, reply);
		failure_explain(core, group, NULL);
	}
	group_review(core, group);
}

static void take_set(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct group *group = query->subject;
	bool outdated = group->outdated || reply->outcome == SA_ABORTED;

	group->outdated = false;
	if (reply->outcome == SA_SILENT && !outdated) {
		readiness_distrust(group->key.interface);
		outdated = group->member || ++group->attempts < SILENT_SETS_MAX;
	}
	if (!outdated && group->member) {
		end_repair(core, group, record);
	} else if (!outdated) {
		note_outcome(group, reply);
		if (record)
			attachment_adopt(group, record);
		else if (reply->outcome != SA_SILENT && !group->had_debt)
			group->debt = false;
		if (failure_stands(core, group))
			return;
	}
	group_resume(core, group);
}

void mlid_send_set(struct core *core, struct group *group)
{
	struct sa_request request = {
		.operation = SA_SET_MEMBERSHIP,
		.join_state = group_join_state(group),
		.space = group->key.space,
		.group = record_to_set(core, group),
	};

	if (!group->saved || group->assignment)
		group_save(core, group);
	group->had_debt = group->debt;
	/* Even for a member: the kernel leaves only what the SA has shown it. */
	group->debt = !gid_is_zero(&request.group.mgid);
	group_enter(core, group, PHASE_ASKING);
	query_start(core, group->key.interface->port, QUERY_PACED, &request,
		    group->assignment ? take_assigned : take_set, group);
}
