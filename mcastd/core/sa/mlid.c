#include "mcastd/core/sa/mlid.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/kernel/join.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/strays.h"
#include "mcastd/core/sa/table.h"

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
static struct terms asked_limits(const struct membership *member)
{
	FOR_EACH_HOLD(hold, member)
		if (!is_runtime(&hold->holder->identity))
			return hold->selection->terms;
	return member->holds ? member->holds->selection->terms : (struct terms){ 0 };
}

bool mlid_needs_set(const struct core *core, const struct membership *member)
{
	struct terms limits;

	if (!interface_uses_sa(member->key.interface) || member_is_perishable(member))
		return false;
	if (core->settings.mlid_mode != MLID_OFF || member->needs_status)
		return true;
	limits = asked_limits(member);
	return member->key.space == SPACE_UDP && (limits.rate || limits.mtu);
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
	FOR_EACH_MEMBER(member, core)
		if (member->key.interface->port == port &&
		    (member->wanted_mlid || member->phase == PHASE_PLACE)) {
			mark_used(plan, member->wanted_mlid);
			plan->groups += !table_find(table, member_mgid(member));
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
	FOR_EACH_SAFE(member, &interface->queues[PHASE_PLACE], entry) {
		const struct group_record *existing =
			table_find(interface->port->table, &member->key.mgid);

		member_want_mlid(member, existing && existing->mlid
						 ? existing->mlid
						 : choose(plan, &member->key.mgid));
		member->attachment = (struct attachment){ 0 };
		member_review(core, member);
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
static struct group_record record_to_set(const struct core *core, const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	const struct port_facts *port = &interface->port->facts;
	struct group_record record = interface->readiness.broadcast;
	bool keep = core->settings.mlid_mode != MLID_OFF;
	const struct attachment *had = &member->attachment;

	record.mgid = *member_mgid(member);
	record.pkey = interface->link.mapping.pkey;
	record.mlid = keep && member->wanted_mlid != MLID_ANY ? member->wanted_mlid : 0;
	if (member->assignment && !gid_is_zero(&record.mgid))
		record.mlid = member->assignment->record.mlid;
	if (member->key.space == SPACE_UDP) {
		struct terms limits = asked_limits(member);

		record.qkey = UDP_QKEY;
		record.rate = pick_limit(limits.rate, record.rate, had->rate,
					 keep && rate_gbps(had->rate) <= port->rate);
		record.mtu = pick_limit(limits.mtu, record.mtu, had->mtu,
					keep && mtu_bytes(had->mtu) <= port->mtu);
	}
	return record;
}

/* The kernel still counts us, so after the audit's Set no join is needed, unless the MLID moved. */
static void end_repair(struct core *core, struct membership *member,
		       const struct group_record *record)
{
	member->stale = !record || record->mlid != member->attachment.mlid ||
			record->qkey != member->attachment.qkey ||
			record->sl != member->attachment.sl;
	member->cache_is_stale = member->stale;
	if (!record)
		return;
	attachment_adopt(member, record);
	member_want_mlid(member, record->mlid);
	if (!member->stale)
		member_confirm(core, member);
}

static void note_outcome(struct membership *member, const struct sa_reply *reply)
{
	member->has_set = true;
	member->needs_status = false;
	member->set_outcome =
		(uint8_t)(reply_group(reply) || reply->outcome ? reply->outcome : SA_REFUSED);
	member->set_status = reply->status;
}

/* There is no join without this Set, so it is repeated until it is answered. */
static void take_assigned(struct core *core, const struct query *query,
			  const struct sa_reply *reply)
{
	struct membership *member = query->subject;
	bool is_answered = !member->outdated && reply->outcome < SA_SILENT;

	member->outdated = false;
	member_enter(core, member, PHASE_IDLE);
	if (gid_is_zero(&query->request.group.mgid) && (!is_answered || query->tries > 1))
		strays_suspect(core, member->key.interface);
	if (reply->outcome == SA_SILENT)
		readiness_distrust(member->key.interface);
	if (!is_answered) {
		assignment_lose(core, member);
	} else if (!assignment_take_set(core, member, reply_group(reply))) {
		note_outcome(member, reply);
		failure_explain(core, member, NULL);
	}
	member_review(core, member);
}

static void take_set(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	struct membership *member = query->subject;
	bool outdated = member->outdated || reply->outcome == SA_ABORTED;

	member->outdated = false;
	if (reply->outcome == SA_SILENT && !outdated) {
		readiness_distrust(member->key.interface);
		outdated = member->is_member || ++member->attempts < SILENT_SETS_MAX;
	}
	if (!outdated && member->is_member) {
		end_repair(core, member, record);
	} else if (!outdated) {
		note_outcome(member, reply);
		if (record)
			attachment_adopt(member, record);
		else if (reply->outcome != SA_SILENT && !member->had_debt)
			member->debt = false;
		if (failure_stands(core, member))
			return;
	}
	member_resume(core, member);
}

void mlid_send_set(struct core *core, struct membership *member)
{
	struct sa_request request = {
		.operation = SA_SET_MEMBERSHIP,
		.join_state = member_join_state(member),
		.space = member->key.space,
		.group = record_to_set(core, member),
	};

	if (!member->saved || member->assignment)
		member_save(core, member);
	member->had_debt = member->debt;
	/* Even for a member: the kernel leaves only what the SA has shown it. */
	member->debt = !gid_is_zero(&request.group.mgid);
	member_enter(core, member, PHASE_ASKING);
	query_start(core, member->key.interface->port, QUERY_PACED, &request,
		    member->assignment ? take_assigned : take_set, member);
}
