/* Chooses the MLID that a new group asks for. */
#pragma once

#include "mcastd/core/model.h"

/* For the interface's memberships that wait for one. */
void mlids_place(struct core *core, struct interface *interface);

/* For a job's membership. Returns false while the SA's table is awaited. */
bool mlid_place(struct core *core, struct membership *member);
