/* Sending and answering probes. */
#pragma once

#include "probe/endpoint.h"
#include "probe/packet.h"

/* In the udp space of each partition. IPv4, so that it serves on RoCE too. */
#define PROBE_GROUP "239.255.109.99"

#define ANSWERS_A_SECOND 200

struct answerer {
	uint64_t busy_until; /* microseconds: when the answers so far are paid for */
};

bool probe_send(struct endpoint *endpoint, const struct peer *to, struct probe probe);

/* Answers if the datagram is a probe and the rate allows. NOW is monotonic, in microseconds. */
void probe_answer(struct answerer *answerer, struct endpoint *endpoint,
		  const struct datagram *datagram, uint64_t now);
