/* Leaves, in batches: the kernel does not report them, so the SA's answer to a query paces them. */
#pragma once

#include "mcastd/core/model.h"

void leaves_run(struct core *core, struct port *port);
bool leaves_are_pending(const struct interface *interface);
