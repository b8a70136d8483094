/* Whether this node is healthy, and would get through an SM restart, by what is known already. */
#pragma once

#include "mcastd/reload.h"

#include <jansson.h>

struct health {
	json_t *faults, *threats; /* arrays of findings */
};

struct health health_assess(const struct setup *setup, usec now);
void health_free(struct health *health);

/* Whether the answer is about to change: programs have just come, or groups are being joined. */
bool health_is_unsettled(const struct core *core);

/* By the port's last query, if that was recent. */
enum answer health_of_sa(const struct core *core, const struct port_facts *port, usec now);
