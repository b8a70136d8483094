/* Before a loss: asks the SA which groups the port's programs have, and only for a reason. */
#pragma once

#include "mcastd/core/protect/model.h"

/* The port has a new census. */
void noting_take_census(struct core *core, struct port *port, bool is_first);
void noting_run(struct core *core, struct port *port);

/* Has the port's groups read soon, whether or not it has programs. */
void noting_insist(struct core *core, struct port *port);
