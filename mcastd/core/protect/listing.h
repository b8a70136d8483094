/* What the SA's list of the port's groups means for protection. */
#pragma once

#include "mcastd/core/protect/model.h"

void listing_take(struct core *core, struct port *port, const struct sa_reply *reply,
		  usec asked_at);

/* The SA hides join states, but can list the groups in which the port has just one. */
void listing_take_send_only(struct core *core, struct port *port, const struct sa_reply *reply);
