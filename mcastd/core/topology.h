/* Ports and interfaces: the core's view of the host, kept in step with the edges' facts. */
#pragma once

#include "mcastd/core/model.h"

struct port *port_find(const struct core *core, uint32_t id);

/* The interface of an interface that exists now, by name. */
struct interface *interface_named(const struct core *core, const char *name);

/* The interface where groups wait for an interface that is missing. */
struct interface *interface_stand_in(struct core *core, const char *name, uint16_t pkey,
				     const struct verdict *why);

static inline bool interface_is_live(const struct interface *interface)
{
	return interface->link.index && !interface->retired;
}

static inline bool interface_is_roce(const struct interface *interface)
{
	return interface->link.mapping.layer != LINK_INFINIBAND;
}

/* The number of the interface's groups in a run of phases. */
size_t interface_count(const struct interface *interface, enum phase first, enum phase last);

/* Has each group of the interface find its next step again. */
void interface_review(struct core *core, struct interface *interface);

void interfaces_collect(struct core *core);
void interfaces_free(struct core *core);
