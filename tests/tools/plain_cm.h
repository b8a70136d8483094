/* For test programs that use rdma_cm as any application would, with no code of the product. */
#pragma once

#include <arpa/inet.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void check(bool succeeded, const char *what)
{
	if (succeeded)
		return;
	perror(what);
	exit(1);
}

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline struct rdma_cm_id *bind_to(const char *interface, const char *space)
{
	struct sockaddr_in6 self = { .sin6_family = AF_INET6, .sin6_scope_id = if_nametoindex(interface) };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	inet_pton(AF_INET6, "fe80::1", &self.sin6_addr);
	check(channel, "rdma_create_event_channel");
	check(!rdma_create_id(channel, &id, NULL, strcmp(space, "udp") ? RDMA_PS_IPOIB : RDMA_PS_UDP), "rdma_create_id");
	check(!rdma_bind_addr(id, (struct sockaddr *)&self), "rdma_bind_addr");
	return id;
}

/* The IP address that comes OFFSET after TEXT. */
static inline struct sockaddr_storage address_after(const char *text, unsigned offset)
{
	struct sockaddr_storage address = { .ss_family = strchr(text, ':') ? AF_INET6 : AF_INET };
	struct in_addr *ipv4 = &((struct sockaddr_in *)&address)->sin_addr;
	struct in6_addr *ipv6 = &((struct sockaddr_in6 *)&address)->sin6_addr;
	uint32_t *last = address.ss_family == AF_INET ? &ipv4->s_addr : &ipv6->s6_addr32[3];

	check(inet_pton(address.ss_family, text, address.ss_family == AF_INET ? (void *)ipv4 : ipv6) == 1, text);
	*last = htonl(ntohl(*last) + offset);
	return address;
}

static inline struct rdma_cm_event next_event(struct rdma_cm_id *id)
{
	struct rdma_cm_event *fetched, event;

	check(!rdma_get_cm_event(id->channel, &fetched), "rdma_get_cm_event");
	event = *fetched;
	rdma_ack_cm_event(fetched);
	return event;
}
