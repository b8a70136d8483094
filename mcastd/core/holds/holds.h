/* Who wants which group: a hold ties a holder, through a selection, to a membership. */
#pragma once

#include "mcastd/core/holds/holders.h"
#include "mcastd/core/holds/selection.h"

/* Moves holds to the interfaces that their terms now select. */
void selections_update(struct core *core);

void holders_expire(struct core *core);

/* The holder may be NULL. */
struct hold *hold_find(const struct core *core, const struct holder *holder,
		       const struct selection *selection, const struct address *address);

/* Returns the hold that is there already, or a new one, which is provisional. */
struct hold *hold_get(struct core *core, struct holder *holder, struct selection *selection,
		      const struct address *address, unsigned index);
void hold_drop(struct core *core, struct hold *hold);

void holds_free(struct core *core);
