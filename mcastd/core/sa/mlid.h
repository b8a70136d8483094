/* Chooses the MLID that a new group asks for. */
#pragma once

#include "mcastd/core/model.h"

/* For the interface's memberships that wait for one. */
void mlids_place(struct core *core, struct interface *interface);

/* For its owners of assigned groups. Returns false while the SA's table is awaited. */
bool mlids_place_for_jobs(struct core *core, struct interface *interface);
