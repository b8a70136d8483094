/* Terms that holds share, and the memberships that they lead to. */
#pragma once

#include "mcastd/core/model.h"

struct selection *selection_get(struct core *core, const struct terms *terms);
void selection_release(struct core *core, struct selection *selection);

/* Gives each the interface that its terms now select. Returns whether any has another. */
bool selections_choose_again(struct core *core);

/* The group that such a hold would be on: its key, and the group if it exists. */
struct membership_key selection_key(const struct selection *selection,
				    const struct address *address);
struct membership *selection_member(const struct core *core, const struct selection *selection,
				    const struct address *address);
