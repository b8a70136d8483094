#include "mcastd/core/query.h"

#include "mcastd/core/places.h"

/* As long as the kernel tries a join. */
#define GIVE_UP_AFTER (3 * SECOND)
#define EAGER (150 * MS)
#define VERY_EAGER (15 * MS)
#define PROBE_FIRST (35 * MS) /* an SM that is ending its sweep answers no sooner */
#define PROBE_MIN (5 * MS)
#define PROBE_GROWTH (5 * MS)
#define PROBE_A_LID (MS / 4)
#define EAGER_FOR (2 * SECOND)
#define QUEUE_ALLOWANCE (600 * MS)
#define TABLE_PATIENCE (1600 * MS)
#define ID_MASK (UINT32_MAX / QUERY_TRIES_MAX)

bool port_is_unheard(const struct core *core, const struct port *port)
{
	const struct query *oldest = port ? TAILQ_FIRST(&port->queries) : NULL;

	return oldest && larger(oldest->sent_at[0], port->heard_at) + SECOND < core->now;
}

const struct group_record *reply_group(const struct sa_reply *reply)
{
	return reply->outcome == SA_OK && reply->count ? reply->groups : NULL;
}

static bool takes_place(const struct query *query)
{
	return query->style == QUERY_PACED || query->style == QUERY_ONCE ||
	       query->style == QUERY_PACED_PROBE;
}

static bool is_probe(const struct query *query)
{
	return query->style == QUERY_PROBE || query->style == QUERY_PACED_PROBE;
}

/*
 * In step with its LID, so that the whole fabric's copies grow only with the log of its size. It
 * has no jitter: packets are lost from the first member's Set, which rewrites the switches, to the
 * last's.
 */
static usec probe_interval(const struct query *query)
{
	return clamp(query->port->facts.lid * PROBE_A_LID,
		     query->tries == 1 ? PROBE_FIRST : PROBE_MIN, SECOND) +
	       query->tries * PROBE_GROWTH;
}

static usec patience(struct core *core, const struct query *query)
{
	usec usual = pacer_patience(&query->port->pacer, query->tries);
	bool is_young = core->now < query->sent_at[0] + EAGER_FOR;

	if (query->style == QUERY_EAGER && is_young)
		usual = EAGER;
	else if (query->style == QUERY_VERY_EAGER && is_young)
		usual = smaller(VERY_EAGER * query->tries, EAGER);
	else if (is_probe(query) && is_young)
		return probe_interval(query);
	else if (query->style == QUERY_TABLE)
		return larger(usual, TABLE_PATIENCE);
	return core_jitter(core, usual);
}

/* Each try has its own transaction id: any of them may be answered, and its delay is exact. */
static void transmit(struct core *core, struct query *query)
{
	uint32_t tid = query->id * QUERY_TRIES_MAX + query->tries;

	query->sent_at[query->tries++] = core->now;
	query->resend_at = core->now + patience(core, query);
	core->counters.sa_requests[query->request.operation]++;
	core->actions->ask_sa(core->context, query->port->facts.id, tid, &query->request);
}

struct query *query_start(struct core *core, struct port *port, enum query_style style,
			  const struct sa_request *request, query_handler *handler, void *subject)
{
	struct query *query = allocate(1, sizeof(*query));

	query->port = port;
	query->id = ++core->last_query & ID_MASK;
	query->style = style;
	query->request = *request;
	query->handler = handler;
	query->subject = subject;
	TAILQ_INSERT_TAIL(&port->queries, query, entry);
	port->pacer.in_flight += takes_place(query);
	transmit(core, query);
	return query;
}

static void unlist(struct query *query)
{
	TAILQ_REMOVE(&query->port->queries, query, entry);
	query->port->pacer.in_flight -= takes_place(query);
}

void query_cancel(struct query *query)
{
	if (query)
		unlist(query);
	free(query);
}

static void finish(struct core *core, struct query *query, const struct sa_reply *reply)
{
	unlist(query);
	core->moves++;
	query->handler(core, query, reply);
	free(query);
}

void queries_abort(struct core *core, struct port *port)
{
	struct query *query;

	while ((query = TAILQ_FIRST(&port->queries)))
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): finish takes it off this list */
		finish(core, query, &(struct sa_reply){ .outcome = SA_ABORTED });
}

/* The SA answers in order: until it answers a later request, this one may only be in its queue. */
static usec resend_time(const struct query *query)
{
	const struct pacer *pacer = &query->port->pacer;
	bool overtaken = pacer->answered_up_to >= query->sent_at[query->tries - 1];
	bool may_be_queued = takes_place(query) && !is_probe(query) && !overtaken;

	return query->resend_at + (may_be_queued ? QUEUE_ALLOWANCE : 0);
}

void queries_run(struct core *core, struct port *port)
{
	struct query *query;

	TAILQ_FOREACH(query, &port->queries, entry) {
		if (!core_is_due(core, resend_time(query)))
			continue;
		if (query->tries == QUERY_TRIES_MAX || query->style == QUERY_ONCE ||
		    core->now >= query->sent_at[0] + GIVE_UP_AFTER)
			break;
		transmit(core, query);
		core_is_due(core, resend_time(query));
	}
	if (!query)
		return;
	/* The handler may change the list, so the next pass takes the rest. */
	core->counters.sa_timeouts++;
	if (port->heard_at < query->sent_at[0])
		pacer_unanswered(&port->pacer);
	finish(core, query, &(struct sa_reply){ .outcome = SA_SILENT });
}

void core_sa_reply(struct core *core, uint32_t port_id, uint32_t tid, const struct sa_reply *reply)
{
	struct port *port = port_find(core, port_id);
	unsigned try = tid % QUERY_TRIES_MAX;
	struct query *query;

	if (!port || reply->outcome == SA_SILENT)
		return;
	TAILQ_FOREACH(query, &port->queries, entry)
		if (query->id == tid / QUERY_TRIES_MAX && try < query->tries)
			break;
	if (!query)
		return;
	port->heard_at = core->now;
	if (query->style != QUERY_TABLE)
		pacer_answered(&port->pacer, query->sent_at[try], core->now);
	finish(core, query, reply);
}
