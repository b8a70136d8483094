#include "mcastd/core/sa/extent.h"

#include "mcastd/core/query.h"

#define PROBE_FIRST 32U
#define STRIDE_MAX 2048U
#define AGE_MAX (600 * SECOND)

/* IPoIB refills the table from the bottom after an SM restart. */
#define CLEARANCE 256U
#define WIDTH_AT_TOP 1024U

static void probe(struct core *core, struct port *port, unsigned offset);

/* The SA gives out the lowest free MLID, so the first free one that is found bounds the rest. */
static void take_probe(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct extent *extent = &query->port->extent;
	unsigned offset = query->request.group.mlid - (unsigned)MLID_FIRST;
	unsigned next = offset + (unsigned)smaller(offset, STRIDE_MAX);

	extent->query = NULL;
	if (reply->outcome == SA_ABORTED)
		return;
	if (reply_group(reply) && next < MLID_COUNT) {
		probe(core, query->port, next);
		return;
	}
	extent->mlids = reply_group(reply) ? MLID_COUNT : offset;
	extent->known_until = core->now + (reply->outcome == SA_SILENT ? SECOND : AGE_MAX);
}

static void probe(struct core *core, struct port *port, unsigned offset)
{
	struct sa_request request = { .operation = SA_GET_GROUP,
				      .group.mlid = (uint16_t)(MLID_FIRST + offset) };

	port->extent.query = query_start(core, port, QUERY_SINGLE, &request, take_probe, NULL);
}

bool extent_is_known(struct core *core, struct port *port)
{
	if (port->extent.known_until > core->now)
		return true;
	if (!port->extent.query)
		probe(core, port, PROBE_FIRST);
	return false;
}

/* Low, because OpenSM rewrites each switch's table up to the highest MLID. */
struct mlid_span extent_span(const struct settings *settings, size_t groups)
{
	if (settings->mlid_mode == MLID_RANGE)
		return (struct mlid_span){ settings->mlid_first - (size_t)MLID_FIRST,
					   settings->mlid_last - (size_t)MLID_FIRST + 1 };
	return (struct mlid_span){ smaller(groups + CLEARANCE, MLID_COUNT - WIDTH_AT_TOP),
				   smaller(2 * (groups + CLEARANCE), MLID_COUNT) };
}
