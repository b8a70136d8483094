/* Measures the core's pacing: an SM restart on a large fabric, and on small, slow or lossy ones. */
#include "mcastd/core/core.h"
#include "tests/sim/agenda.h"

#include <errno.h>
#include <stdio.h>

#define GROUPS 2000
#define SERVICE_TIME 50 /* microseconds: 20,000 requests a second */
#define KERNEL_RESEND (300 * MS)
#define KERNEL_SENDS 11
#define TIME_LIMIT (120 * SECOND)
#define ALLOWANCE 1.5
#define PORT_ID 1

struct scenario {
	const char *name;
	unsigned nodes, groups_each;
	enum mlid_mode mlid_mode;
	usec round_trip, deaf_for, spread; /* of the reregisters */
	unsigned loss; /* percent, each way */
	usec deadline; /* after the SA wakes; 0 for ALLOWANCE times the least time and cost */
};

struct node {
	struct core *core;
	struct ticket *tickets;
	size_t ticket_count;
	usec wake_at;
	bool complete;
};

/* One for each membership, with the kernel's request for it. */
struct ticket {
	struct node *node;
	struct membership *member;
	struct gid mgid;
	uint32_t tid; /* 0 if no request is in flight */
	unsigned sends;
};

static const struct mapping mapping = { LINK_INFINIBAND, PKEY_DEFAULT, SCOPE_LINK };

static struct {
	struct scenario conditions;
	usec awake_at, free_at, longest_wait;
	uint64_t requests, unheard;
	uint32_t last_tid;
	unsigned complete_nodes;
} fabric;

static struct group_record record_of(const struct gid *mgid)
{
	return (struct group_record){ .mgid = *mgid,
				      .mlid = (uint16_t)(MLID_FIRST + gid_word(mgid, 7) % GROUPS),
				      .pkey = PKEY_DEFAULT,
				      .mtu = 4,
				      .rate = 3 };
}

/* The SA serves one request at a time, from a queue without a bound. */
static void submit(happening *answer, void *subject, uint64_t detail)
{
	if (now < fabric.awake_at || chance(fabric.conditions.loss)) {
		fabric.unheard++;
		return;
	}
	fabric.requests++;
	fabric.free_at = larger(fabric.free_at, now) + SERVICE_TIME;
	fabric.longest_wait = larger(fabric.longest_wait, fabric.free_at - now);
	if (!chance(fabric.conditions.loss))
		schedule(fabric.free_at + fabric.conditions.round_trip, answer, subject, detail);
}

static struct core *enter(struct node *node)
{
	core_set_time(node->core, now);
	return node->core;
}

static happening wake;

static void run(struct node *node)
{
	usec wake_at = core_run(enter(node));
	bool complete = core_counters(node->core)->groups[STATE_JOINED][REASON_NONE] ==
			fabric.conditions.groups_each;

	if (wake_at != NEVER && wake_at != node->wake_at)
		schedule(wake_at, wake, node, 0);
	node->wake_at = wake_at;
	fabric.complete_nodes += (unsigned)(complete - node->complete);
	node->complete = complete;
}

static void wake(void *subject, uint64_t unused)
{
	struct node *node = subject;

	(void)unused;
	if (node->wake_at == now)
		run(node);
}

static void answer_join(void *subject, uint64_t tid)
{
	struct ticket *ticket = subject;
	struct group_record record = record_of(&ticket->mgid);

	if (ticket->tid != tid)
		return;
	ticket->tid = 0;
	core_joined(enter(ticket->node), ticket->member, ticket, &record, 0);
	run(ticket->node);
}

static void send_join(void *subject, uint64_t tid)
{
	struct ticket *ticket = subject;

	if (ticket->tid != tid)
		return;
	if (ticket->sends++ < KERNEL_SENDS) {
		submit(answer_join, ticket, tid);
		schedule(now + KERNEL_RESEND, send_join, ticket, tid);
		return;
	}
	ticket->tid = 0;
	core_join_error(enter(ticket->node), ticket->member, ticket, ETIMEDOUT);
	run(ticket->node);
}

static int probe(void *context, const struct link_facts *link, void **edge)
{
	(void)context, (void)link, (void)edge;
	return now < fabric.awake_at ? EADDRNOTAVAIL : 0;
}

static int join(void *context, const struct link_facts *link, void **edge,
		const struct join_order *order, struct ticket **result)
{
	struct node *node = context;
	struct ticket *ticket = node->tickets;

	(void)link, (void)edge;
	while (ticket->member && ticket->member != order->member)
		ticket++;
	*ticket = (struct ticket){
		.node = node, .member = order->member, .mgid = order->mgid, .tid = ++fabric.last_tid
	};
	*result = ticket;
	send_join(ticket, ticket->tid);
	return 0;
}

/* Only tickets that have failed are left here, and the kernel sends nothing for those. */
static void leave(void *context, struct ticket *ticket)
{
	(void)context, (void)ticket;
}

static void answer_query(void *subject, uint64_t group_and_tid)
{
	struct gid mgid = { { [14] = (uint8_t)(group_and_tid >> 40),
			      (uint8_t)(group_and_tid >> 32) } };
	struct group_record record = record_of(&mgid);

	core_sa_reply(enter(subject), PORT_ID, (uint32_t)group_and_tid,
		      &(struct sa_reply){ .count = 1, .groups = &record });
	run(subject);
}

static void ask_sa(void *context, uint32_t port_id, uint32_t tid, const struct sa_request *request)
{
	(void)port_id;
	submit(answer_query, context, (uint64_t)gid_word(&request->group.mgid, 7) << 32 | tid);
}

static void store(void *context, const struct stored_membership *stored, bool is_gone)
{
	(void)context, (void)stored, (void)is_gone;
}

static bool write_stored(void *context)
{
	(void)context;
	return true;
}

static const struct core_actions actions = { .write_stored = write_stored,
					     .probe = probe,
					     .join = join,
					     .leave = leave,
					     .ask_sa = ask_sa,
					     .store = store };

static void hold_groups(struct core *core)
{
	unsigned first = pick(GROUPS);

	for (unsigned i = 0; i < fabric.conditions.groups_each; i++) {
		unsigned number = (first + i) % GROUPS;
		struct address address = {
			ADDRESS_IPV4, { { [12] = 239, 1, (uint8_t)(number >> 8), (uint8_t)number } }
		};

		core_hold(core, &(struct identity){ .kind = HOLDER_CONFIG },
			  &(struct hold_run){ .range = { address, 1 } });
	}
}

static void boot(void *subject, uint64_t number)
{
	struct node *node = subject;
	struct port_facts port = { .id = PORT_ID,
				   .state = PORT_ACTIVE,
				   .rate = 100,
				   .mtu = 4096,
				   .pkeys = (uint16_t[]){ PKEY_DEFAULT },
				   .pkey_count = 1 };
	struct link_facts link = {
		.name = "ib0", .index = 1, .is_up = true, .port_id = PORT_ID, .mapping = mapping
	};

	node->tickets = allocate(fabric.conditions.groups_each, sizeof(*node->tickets));
	node->core = core_new(&actions, node, hash_bytes(&number, sizeof(number)));
	core_set_settings(enter(node),
			  &(struct settings){ .mlid_mode = fabric.conditions.mlid_mode });
	core_set_topology(node->core, &(struct topology){ &port, 1, &link, 1 });
	hold_groups(node->core);
	run(node);
}

static void reregister(void *subject, uint64_t unused)
{
	(void)unused;
	core_port_reset(enter(subject), PORT_ID);
	run(subject);
}

/* Returns how long after the SA woke every membership was joined again. */
static usec restart_sm(struct node *nodes, const struct scenario *scenario)
{
	usec start = now;

	fabric.conditions = *scenario;
	fabric.awake_at = start + scenario->deaf_for;
	fabric.requests = fabric.unheard = fabric.longest_wait = 0;
	for (unsigned i = 0; i < scenario->nodes; i++)
		schedule(start + scenario->spread * i / scenario->nodes, reregister, &nodes[i], 0);
	agenda_run(scenario->spread);
	while (fabric.complete_nodes < scenario->nodes && agenda_step(start + TIME_LIMIT))
		continue;
	return now - fabric.awake_at;
}

static usec simulate(const struct scenario *scenario)
{
	struct node *nodes = allocate(scenario->nodes, sizeof(*nodes));
	usec took;

	agenda_start(1);
	memset(&fabric, 0, sizeof(fabric));
	fabric.conditions = *scenario;
	fabric.conditions.loss = 0;
	for (unsigned i = 0; i < scenario->nodes; i++)
		schedule(now + 2 * MS * i, boot, &nodes[i], i);
	agenda_run(TIME_LIMIT);
	took = restart_sm(nodes, scenario);
	for (unsigned i = 0; i < scenario->nodes; i++) {
		core_free(nodes[i].core);
		free(nodes[i].tickets);
	}
	free(nodes);
	return took;
}

static bool measure(const struct scenario *scenario)
{
	double fewest =
		scenario->nodes * scenario->groups_each * (scenario->mlid_mode == MLID_OFF ? 1 : 2);
	double limit =
		scenario->deadline ? (double)scenario->deadline : ALLOWANCE * fewest * SERVICE_TIME;
	double took = (double)simulate(scenario);
	double cost = (double)fabric.requests / fewest;
	bool met = took <= limit && (scenario->deadline || cost <= ALLOWANCE);

	printf("%-44s %7.3f %7.3f %9llu %6.2f %8llu %6.3f  %s\n", scenario->name, took / SECOND,
	       limit / SECOND, (unsigned long long)fabric.requests, cost,
	       (unsigned long long)fabric.unheard, (double)fabric.longest_wait / SECOND,
	       met ? "ok" : "MISSED");
	return met;
}

/* The worst case over every moment at which the SA could wake in the first two seconds. */
static bool measure_waking(void)
{
	struct scenario scenario = { .nodes = 1, .groups_each = 1, .round_trip = MS };
	const usec limit = 200 * MS;
	usec worst = 0;

	for (; scenario.deaf_for <= 2 * SECOND; scenario.deaf_for += 5 * MS)
		worst = larger(worst, simulate(&scenario));
	printf("%-44s %7.3f %7.3f %33s %s\n", "1 x 1, SA deaf for up to 2 s: the worst",
	       (double)worst / SECOND, (double)limit / SECOND, "",
	       worst <= limit ? "ok" : "MISSED");
	return worst <= limit;
}

int main(void)
{
	static const struct scenario scenarios[] = {
		{ "10,000 x 8", 10000, 8, .round_trip = 100 },
		{ "10,000 x 8, reregistered over 2 s", 10000, 8, .round_trip = 100,
		  .spread = 2 * SECOND },
		{ "10,000 x 8, SA deaf for 1 s", 10000, 8, .round_trip = 100, .deaf_for = SECOND },
		{ "10,000 x 8, SA deaf for 5 s", 10000, 8, .round_trip = 100,
		  .deaf_for = 5 * SECOND },
		{ "10,000 x 8, mlid = off", 10000, 8, MLID_OFF, .round_trip = 100 },
		{ "15,000 x 8", 15000, 8, .round_trip = 100 },
		{ "3,000 x 8", 3000, 8, .round_trip = 100 },
		{ "1,000 x 64", 1000, 64, .round_trip = 100 },
		{ "1 x 1,000, answers in 1 ms", 1, 1000, .round_trip = MS, .deadline = 150 * MS },
		{ "1 x 1,000, answers in 100 ms", 1, 1000, .round_trip = 100 * MS,
		  .deadline = 4 * SECOND },
		{ "1 x 200, 30% lost each way", 1, 200, .round_trip = MS, .loss = 30,
		  .deadline = 10 * SECOND },
		{ "20 x 200, 30% lost each way", 20, 200, .round_trip = MS, .loss = 30,
		  .deadline = 20 * SECOND },
	};
	bool met = true;

	printf("Simulated: an SM restart, with an SA that answers %u requests a second.\n",
	       (unsigned)(SECOND / SERVICE_TIME));
	printf("%-44s %7s %7s %9s %6s %8s %6s\n", "nodes x groups", "seconds", "target", "requests",
	       "/least", "dropped", "queue");
	for (size_t i = 0; i < COUNT_OF(scenarios); i++)
		met &= measure(&scenarios[i]);
	met &= measure_waking();
	return !met;
}
