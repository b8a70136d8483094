#include "mcastd/edge/umad.h"

#include "lib/buffer.h"
#include "mcastd/edge/gather.h"
#include "mcastd/edge/sa_wire.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <unistd.h>

#define REPLIES_A_TURN 64

struct outgoing {
	uint8_t mad[MAD_SIZE];
	int timeout_ms;
};

struct sa_line {
	struct loop *loop;
	struct core *core;
	const struct port_facts *port;
	int handle, agent;
	struct gathering replies;
	struct buffer outbox; /* of struct outgoing */
};

static void deliver(const struct sa_line *line, void *umad, int length)
{
	struct sa_reply reply;
	uint32_t tid;

	if (umad_status(umad) || !sa_decode(umad_get_mad(umad), (size_t)length, &tid, &reply))
		return;
	core_sa_reply(line->core, line->port->id, tid, &reply);
	sa_reply_free(&reply);
}

static bool receive(const struct sa_line *line)
{
	uint64_t small[(sizeof(struct ib_user_mad) + MAD_SIZE) / 8];
	int length = MAD_SIZE, result = umad_recv(line->handle, small, &length, 0);
	void *table;

	if (result >= 0)
		deliver(line, small, length);
	if (result >= 0 || errno != ENOSPC)
		return result >= 0;
	table = allocate(1, umad_size() + (size_t)length);
	if (umad_recv(line->handle, table, &length, 0) >= 0)
		deliver(line, table, length);
	free(table);
	return false;
}

static void take_replies(void *context)
{
	struct sa_line *line = context;
	usec slack = core_slack(line->core, line->port->id);
	int taken = 0;

	while (taken < REPLIES_A_TURN && receive(line))
		taken++;
	if (taken && taken < REPLIES_A_TURN)
		gather_begin(line->loop, &line->replies, slack);
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *line)
{
	(void)fd;
	if (events & (EPOLLERR | EPOLLHUP))
		return sd_event_source_set_enabled(source, SD_EVENT_OFF); /* the adapter is going */
	take_replies(line);
	return 0;
}

void sa_line_collect(struct sa_line *line)
{
	gather_collect(&line->replies, take_replies, line);
}

struct sa_line *sa_line_open(struct loop *loop, struct core *core, const struct port_facts *port,
			     int *error)
{
	struct sa_line *line;
	int handle, agent;

	/* Without the module, the library would complain on stderr at each attempt. */
	errno = 0;
	handle = access("/sys/class/infiniband_mad", F_OK)
			 ? -ENOENT
			 : umad_open_port(port->device, port->number);
	agent = handle < 0 ? handle
			   : umad_register(handle, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION,
					   UMAD_RMPP_VERSION, NULL);
	*error = agent >= 0 ? 0 : errno ? errno : -agent;
	if (agent < 0) {
		if (handle >= 0)
			umad_close_port(handle);
		return NULL;
	}
	line = allocate(1, sizeof(*line));
	*line = (struct sa_line){
		.loop = loop, .core = core, .port = port, .handle = handle, .agent = agent
	};
	fcntl(umad_get_fd(handle), F_SETFD, FD_CLOEXEC);
	line->replies.source =
		loop_watch(loop, umad_get_fd(handle), PRIORITY_SA, on_readable, line);
	return line;
}

void sa_line_close(struct sa_line *line)
{
	if (!line)
		return;
	loop_unwatch(line->replies.source);
	umad_close_port(line->handle);
	buffer_clear(&line->outbox);
	free(line);
}

void sa_line_queue(struct sa_line *line, uint32_t tid, const struct sa_request *request)
{
	struct outgoing outgoing = { .timeout_ms = (int)(request->timeout / MS) };

	sa_encode(request, &line->port->gid, tid, outgoing.mad);
	buffer_add(&line->outbox, &outgoing, sizeof(outgoing));
}

static void address_to_sa(const struct port_facts *port, void *umad)
{
	static const uint8_t well_known_guid[8] = { 2, 0, 0, 0, 0, 0, 0, 2 };
	struct ib_mad_addr route = { .hop_limit = 0xff };

	umad_set_addr(umad, port->sm_lid, 1, port->sm_sl, (int)UMAD_QKEY);
	umad_set_pkey(umad, port_partition(port, PKEY_DEFAULT).index);
	if (!port->needs_grh)
		return;
	memcpy(route.gid, &port->gid, 8);
	memcpy(route.gid + 8, well_known_guid, 8);
	umad_set_grh(umad, &route);
}

/* A request that cannot be sent is as good as lost, so the core sends it again. */
void sa_line_send(struct sa_line *line, int *error)
{
	gather_run(line->loop, &line->replies);
	while (buffer_length(&line->outbox)) {
		uint64_t umad[(sizeof(struct ib_user_mad) + MAD_SIZE) / 8] = { 0 };
		struct outgoing outgoing;

		memcpy(&outgoing, line->outbox.data + line->outbox.start, sizeof(outgoing));
		buffer_consume(&line->outbox, sizeof(outgoing));
		address_to_sa(line->port, umad);
		memcpy(umad_get_mad(umad), outgoing.mad, MAD_SIZE);
		errno = 0;
		*error = umad_send(line->handle, line->agent, umad, MAD_SIZE, outgoing.timeout_ms,
				   0) < 0
				 ? (errno ? errno : EIO)
				 : 0;
	}
}
