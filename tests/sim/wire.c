/* Carries packets: requests reach the SA in order, replies in any order, and either may be lost. */
#include "tests/sim/world.h"

usec some_delay(void)
{
	return 50 + pick(chance(world.lateness) ? 700 * MS : 2 * MS);
}

static void packet_free(struct packet *packet)
{
	free(packet->groups);
	free(packet->services);
	free(packet);
}

static bool gets_through(const struct packet *packet)
{
	const struct port_facts *port = &packet->node->port;

	return port->id == packet->port_id && port->state == PORT_ACTIVE && !chance(world.loss);
}

static void deliver_reply(void *subject, uint64_t unused)
{
	struct packet *packet = subject;

	(void)unused;
	TAILQ_REMOVE(&world.replies, packet, entry);
	if (gets_through(packet) && (!packet->daemon_run || now < packet->timed_out_at))
		(packet->daemon_run ? daemon_take_reply : kernel_take_reply)(packet);
	packet_free(packet);
}

static void deliver_request(void *subject, uint64_t unused)
{
	struct packet *packet = TAILQ_FIRST(&world.requests);

	(void)subject, (void)unused;
	if (!packet || world.sa.paused)
		return;
	TAILQ_REMOVE(&world.requests, packet, entry);
	if (world.sa.deaf || !gets_through(packet)) {
		packet_free(packet);
		return;
	}
	sa_answer(packet);
	TAILQ_INSERT_TAIL(&world.replies, packet, entry);
	schedule(now + some_delay(), deliver_reply, packet, 0);
}

void wire_send(struct node *node, unsigned daemon_run, uint32_t tid,
	       const struct sa_request *request)
{
	struct packet *packet = allocate(1, sizeof(*packet));

	packet->node = node;
	packet->port_id = node->port.id;
	packet->daemon_run = daemon_run;
	packet->tid = tid;
	packet->request = *request;
	packet->timed_out_at = now + request->timeout;
	TAILQ_INSERT_TAIL(&world.requests, packet, entry);
	world.last_arrival = larger(world.last_arrival, now + 50 + pick(MS));
	schedule(world.last_arrival, deliver_request, NULL, 0);
}

void wire_resume(void)
{
	world.sa.paused = false;
	while (!TAILQ_EMPTY(&world.requests))
		deliver_request(NULL, 0);
}

void wire_free(void)
{
	TAILQ_CONCAT(&world.requests, &world.replies, entry);
	FOR_EACH_SAFE(packet, &world.requests, entry)
		packet_free(packet);
}
