#include "mcastd/wants.h"

#include "mcastd/core/holds.h"

void holder_doom(struct holder *holder, bool doomed)
{
	struct hold *hold;

	TAILQ_FOREACH(hold, &holder->holds, entry)
		hold->doomed = doomed;
}

void hold_range(struct core *core, struct holder *holder, const struct terms *terms,
		const struct range *range, unsigned index)
{
	struct terms own;
	struct cause checked_before;
	struct claim *claim;

	terms_for_address(terms, &range->first, &own, &checked_before);
	claim = claim_get(core, &own);
	for (uint32_t i = 0; i < range->count; i++) {
		struct address address = range_at(range, i);
		struct hold *hold = hold_get(core, holder, claim, &address, index);

		hold->provisional = hold->doomed = false;
	}
	claim_release(core, claim);
}
