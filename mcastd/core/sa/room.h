/* Leaves room for IPoIB and for other nodes: on a port with a limit, and after a reset. */
#pragma once

#include "mcastd/core/model.h"

bool port_has_room(const struct core *core, const struct port *port);
struct verdict room_verdict(const struct core *core, const struct port *port);

/* A request for one more group was not answered, or was granted. */
void room_note_silence(struct core *core, struct port *port);
void room_note_grant(struct port *port);

void room_reset(const struct core *core, struct port *port);
void room_run(struct core *core, struct interface *interface);
