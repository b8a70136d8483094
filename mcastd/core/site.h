/* Ports and sites: the core's view of the host, kept in step with the edges' facts. */
#pragma once

#include "mcastd/core/core.h"

struct port *port_find(const struct core *core, uint32_t id);

/* The site of an interface that exists now, by name. */
struct site *site_named(const struct core *core, const char *name);

/* The site where groups wait for an interface that is missing. */
struct site *site_stand_in(struct core *core, const char *name, uint16_t pkey,
			   const struct verdict *why);

static inline bool site_is_live(const struct site *site)
{
	return site->link.index && !site->retired;
}

static inline bool site_is_roce(const struct site *site)
{
	return site->link.mapping.layer != LINK_INFINIBAND;
}

/* The number of the site's groups in a run of phases. */
size_t site_count(const struct site *site, enum phase first, enum phase last);

/* Has each group of the site find its next step again. */
void site_review(struct core *core, struct site *site);

void sites_collect(struct core *core);
void sites_free(struct core *core);
