/* One datagram QP on a group, for all its peers. QPs of a device share a PD and a memory region. */
#pragma once

#include "lib/address.h"

/* Only this much of a datagram is kept, and no more can be sent. */
#define DATAGRAM_HEAD 88

struct endpoint;

struct endpoint_place {
	const char *device;
	uint8_t port, gid_index, sl;
	uint16_t pkey_index, mlid;
	struct gid mgid;
	uint32_t qkey;
	double rate;
	bool receives_group; /* otherwise it hears only what is sent to it alone */
};

struct peer {
	struct gid gid;
	uint32_t qpn;
	uint16_t lid;
};

struct datagram {
	struct peer from;
	bool is_from_own_port;
	size_t length;
	uint8_t head[DATAGRAM_HEAD];
};

/* The device's first endpoint reserves memory for CAPACITY of them, at most 32. */
struct endpoint *endpoint_open(const struct endpoint_place *place, unsigned capacity,
			       struct cause *cause);
void endpoint_close(struct endpoint *endpoint);

/* When the descriptor is readable: wake, and then receive until that returns false. */
int endpoint_fd(const struct endpoint *endpoint);
bool endpoint_wake(struct endpoint *endpoint);
bool endpoint_receive(struct endpoint *endpoint, struct datagram *datagram);

/* On RoCE, addressing one peer can block for a second while the kernel looks for it. */
bool endpoint_can_address_peers(const struct endpoint *endpoint);

/* To one peer, or with NULL to the group. */
bool endpoint_send(struct endpoint *endpoint, const struct peer *to, const void *data,
		   size_t length);
