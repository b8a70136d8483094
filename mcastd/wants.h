/* Changing a holder's holds by difference: doom all, hold what is wanted, drop what is left. */
#pragma once

#include "mcastd/core/core.h"

void holder_doom(struct holder *holder, bool doomed);

/* Gives the holder a firm hold, not doomed, on each group of the range. INDEX is a job group's. */
void hold_range(struct core *core, struct holder *holder, const struct terms *terms,
		const struct range *range, unsigned index);
