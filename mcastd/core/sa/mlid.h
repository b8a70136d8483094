/* Keeps a group's MLID: rdma_cm cannot ask for one, so a Set through umad goes first. */
#pragma once

#include "mcastd/core/model.h"

/* Whether a Set should go before the group's join. */
bool mlid_needs_set(const struct core *core, const struct membership *member);

/* Chooses MLIDs for the interface's groups that have none. */
void mlids_place(struct core *core, struct interface *interface);

/* Sends the Set. */
void mlid_send_set(struct core *core, struct membership *member);
