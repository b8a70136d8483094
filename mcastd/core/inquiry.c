/* A query on a user's behalf, whose reply is kept for the user's call to read. */
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"

struct inquiry {
	struct query *query;
	struct sa_reply reply;
};

static const void *copy_of(const void *array, size_t count, size_t size)
{
	return array ? memcpy(allocate(count, size), array, count * size) : NULL;
}

static void keep_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct inquiry *inquiry = query->subject;

	(void)core;
	inquiry->query = NULL;
	inquiry->reply = (struct sa_reply){
		.outcome = reply->outcome,
		.status = reply->status,
		.count = reply->count,
		.groups = copy_of(reply->groups, reply->count, sizeof(*reply->groups)),
		.members = copy_of(reply->members, reply->count, sizeof(*reply->members)),
		.nodes = copy_of(reply->nodes, reply->count, sizeof(*reply->nodes)),
	};
}

struct inquiry *inquiry_begin(struct core *core, uint32_t port_id, struct sa_request request)
{
	struct inquiry *inquiry = allocate(1, sizeof(*inquiry));
	struct port *port = port_find(core, port_id);
	bool is_get = request.operation == SA_GET_GROUP || request.operation == SA_GET_MEMBERSHIP;

	inquiry->reply.outcome = SA_ABORTED;
	if (port_can_ask(port))
		inquiry->query = query_start(core, port, is_get ? QUERY_SINGLE : QUERY_TABLE,
					     &request, keep_reply, inquiry);
	return inquiry;
}

const struct sa_reply *inquiry_reply(const struct inquiry *inquiry)
{
	return inquiry->query ? NULL : &inquiry->reply;
}

void inquiry_end(struct inquiry *inquiry)
{
	if (!inquiry)
		return;
	query_cancel(inquiry->query);
	free((void *)inquiry->reply.groups);
	free((void *)inquiry->reply.members);
	free((void *)inquiry->reply.nodes);
	free(inquiry);
}
