/* Finds memberships that the SA has forgotten without telling the port. */
#pragma once

#include "mcastd/core/core.h"

void audit_run(struct core *core, struct port *port);

/* Has the SA asked for assigned groups that list this port although nothing here holds them. */
void audit_hunt_strays(struct core *core, struct port *port);
