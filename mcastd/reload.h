/* Brings the holds in line with the configuration, touching only what differs. */
#pragma once

#include "mcastd/daemon.h"

void reload_apply(struct daemon *daemon);

/* Reads the files again. If they have errors nothing changes, and REJECTED has them. Free it. */
bool reload(struct daemon *daemon, struct config *rejected);
