/* The members of the fabric's groups, with the names of their nodes. */
#pragma once

#include "mcastd/core/core.h"

#include <jansson.h>

struct members;

/* ONLY, unless it is NULL, is the one group that matters. */
struct members *members_ask(struct core *core, uint32_t port_id, uint64_t key,
			    const struct gid *only);
bool members_are_answered(const struct members *members);

/* Call once, before members_json. False if the SA did not show them. */
bool members_index(struct members *members);
json_t *members_json(const struct members *members, const struct gid *mgid);
void members_end(struct members *members);
