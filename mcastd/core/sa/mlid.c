#include "mcastd/core/sa/mlid.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/table.h"

#define MLID_COUNT (MLID_LAST - MLID_FIRST + 1)

/* IPoIB refills the table from the bottom after an SM restart. */
#define CLEARANCE 256
#define TABLE_AGE_MAX (30 * SECOND)

struct plan {
	bool used[MLID_COUNT];
	size_t groups; /* that the fabric has, or is about to have */
	size_t first, end; /* of the span to choose from, counted from MLID_FIRST */
};

static void mark_used(struct plan *plan, uint16_t mlid)
{
	if (mlid >= MLID_FIRST && mlid <= MLID_LAST)
		plan->used[mlid - MLID_FIRST] = true;
}

static void draw_up(const struct core *core, const struct port *port, struct plan *plan)
{
	const struct sa_table *table = port->table;

	plan->groups = table ? table->count : 0;
	for (size_t i = 0; i < plan->groups; i++)
		mark_used(plan, table->records[i].mlid);
	FOR_EACH_MEMBER(member, core)
		if (member->key.interface->port == port &&
		    (member->history.wanted_mlid || member->state.next.step == STEP_PLACE)) {
			mark_used(plan, member->history.wanted_mlid);
			plan->groups += !table_find(table, member_mgid(member));
		}
	if (core->settings.mlid_mode == MLID_RANGE) {
		plan->first = core->settings.mlid_first - MLID_FIRST;
		plan->end = core->settings.mlid_last - MLID_FIRST + 1U;
		return;
	}
	/* Low, because OpenSM rewrites each switch's table up to the highest MLID. */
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

/* Returns NULL while the SA's table is awaited. */
static struct plan *make_plan(struct core *core, struct interface *interface)
{
	usec oldest = core->now - smaller(core->now, TABLE_AGE_MAX);
	struct plan *plan;

	if (!readiness_allows(core, interface, STEP_PLACE) ||
	    table_fetch(core, interface->port, oldest) == TABLE_PENDING)
		return NULL;
	plan = allocate(1, sizeof(*plan));
	draw_up(core, interface->port, plan);
	return plan;
}

static void place(struct core *core, struct plan *plan, struct membership *member)
{
	const struct group_record *existing =
		table_find(member->key.interface->port->table, &member->key.mgid);

	history_want_mlid(member, existing && existing->mlid ? existing->mlid
							     : choose(plan, &member->key.mgid));
	member->history.attachment = (struct attachment){ 0 };
	if (member->is_stored)
		member_store(core, member);
}

void mlids_place(struct core *core, struct interface *interface)
{
	struct plan *plan = interface->counts[STEP_PLACE] ? make_plan(core, interface) : NULL;

	if (!plan)
		return;
	FOR_EACH_SAFE(member, &interface->queues[STEP_PLACE], entry) {
		place(core, plan, member);
		member_review(core, member);
	}
	free(plan);
}

static bool awaits_mlid(const struct assignment *assignment)
{
	return assignment->is_owner && !assignment->claims_mgid && !assignment->query &&
	       !assignment->member->history.wanted_mlid;
}

bool mlids_place_for_jobs(struct core *core, struct interface *interface)
{
	struct plan *plan = make_plan(core, interface);
	const struct assignment *assignment;

	if (!plan)
		return false;
	TAILQ_FOREACH(assignment, &core->assignments, entry)
		if (assignment->member->key.interface == interface && awaits_mlid(assignment))
			place(core, plan, assignment->member);
	free(plan);
	return true;
}
