#include "mcastd/wants.h"

#include "mcastd/core/holds/holds.h"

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
	struct selection *selection;

	terms_for_address(terms, &range->first, &own, &checked_before);
	selection = selection_get(core, &own);
	for (uint32_t i = 0; i < range->count; i++) {
		struct address address = range_at(range, i);
		struct hold *hold = hold_get(core, holder, selection, &address, index);

		hold->provisional = hold->doomed = false;
	}
	selection_release(core, selection);
}
