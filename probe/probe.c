#include "probe/probe.h"

#include <stdio.h>
#include <sys/utsname.h>

#define ANSWER_COST (1000000 / ANSWERS_A_SECOND)
#define BURST 50

bool probe_send(struct endpoint *endpoint, const struct peer *to, struct probe probe)
{
	uint8_t bytes[PROBE_SIZE];
	struct utsname system;

	uname(&system);
	snprintf(probe.host, sizeof(probe.host), "%.*s", PROBE_HOST_MAX, system.nodename);
	probe_encode(&probe, bytes);
	return endpoint_send(endpoint, to, bytes, sizeof(bytes));
}

void probe_answer(struct answerer *answerer, struct endpoint *endpoint,
		  const struct datagram *datagram, uint64_t now)
{
	struct probe probe;

	if (!probe_decode(datagram->head, datagram->length, &probe) || probe.is_answer ||
	    datagram->is_from_own_port ||
	    answerer->busy_until > now + (uint64_t)BURST * ANSWER_COST)
		return;
	answerer->busy_until =
		(answerer->busy_until > now ? answerer->busy_until : now) + ANSWER_COST;
	probe.is_answer = true;
	probe_send(endpoint, endpoint_can_address_peers(endpoint) ? &datagram->from : NULL, probe);
}
