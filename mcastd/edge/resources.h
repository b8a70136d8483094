/* Reads programs' datagram QPs and cm_ids through RDMA netlink, which needs no privilege. */
#pragma once

#include "mcastd/base.h"

enum resource_kind { RESOURCE_QP, RESOURCE_UDP_ID, RESOURCE_IPOIB_ID };

struct resource {
	int device_index;
	uint8_t port, kind;
	uint32_t number;
	int pid; /* of its thread; 0 if that has ended, or is in another PID namespace */
};

struct resources;
typedef void resource_visitor(const struct resource *resource, void *context);

/* Returns NULL, with errno set. */
struct resources *resources_open(resource_visitor *visit, void *context);
void resources_close(struct resources *resources);
int resources_fd(const struct resources *resources);

/* Asks for one adapter's QPs, or else its cm_ids. Returns 0 or an errno. */
int resources_ask(struct resources *resources, int device_index, bool wants_qps);

/* Reads one part of the answer. Returns 0 after the last, EAGAIN after another, or an errno. */
int resources_read(struct resources *resources);
