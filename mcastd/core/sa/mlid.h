/* Chooses the MLID that a new group asks for. */
#pragma once

#include "mcastd/core/model.h"

/* For the interface's memberships that wait for one, and its owners of assigned groups. */
void mlids_place(struct core *core, struct interface *interface);

/* The SA has answered the membership's Set with MLID. It may have to be left, and placed again. */
void mlid_judge(struct core *core, struct membership *member, uint16_t asked, uint16_t mlid);

/*
 * Puts the Sets for old MLIDs in falling order. One whose MLID is taken gets the lowest free one,
 * which is then not that of a Set still to come.
 */
void mlids_order(struct interface *interface);
