/* Holds that change without a wait: the configuration's, restored ones, and leaves. */
#include "mcastd/core/holds/holds.h"

static void doom(struct holder *holder, member_test *matches, const void *context)
{
	struct hold *hold;

	TAILQ_FOREACH(hold, &holder->holds, entry)
		hold->doomed = !matches || matches(hold->member, context);
}

static void drop_doomed(struct core *core, struct holder *holder)
{
	FOR_EACH_SAFE(hold, &holder->holds, entry)
		if (hold->doomed)
			hold_drop(core, hold);
	holder_tidy(core, holder);
}

void core_replace_begin(struct core *core, enum holder_kind kind)
{
	FOR_EACH_HOLDER(holder, core)
		if (holder->identity.kind == kind)
			doom(holder, NULL, NULL);
}

void core_hold(struct core *core, const struct identity *who, const struct hold_run *run)
{
	struct holder *holder = holder_get(core, who);
	struct selection *selection;
	struct cause checked_before;
	struct terms terms;

	terms_for_address(&run->terms, &run->range.first, &terms, &checked_before);
	selection = selection_get(core, &terms);
	for (uint32_t i = 0; i < run->range.count; i++) {
		struct address address = range_at(&run->range, i);
		struct hold *hold = hold_get(core, holder, selection, &address, run->index);

		hold->provisional = hold->doomed = false;
		hold->is_stored = true; /* it is restored, or is never stored */
	}
	selection_release(core, selection);
}

void core_replace_end(struct core *core, enum holder_kind kind)
{
	FOR_EACH_HOLDER(holder, core)
		if (holder->identity.kind == kind)
			drop_doomed(core, holder);
}

bool core_drop_holds(struct core *core, const struct identity *who, member_test *matches,
		     const void *context, size_t *dropped, struct cause *cause)
{
	struct holder *holder = holder_find(core, who);
	struct hold *hold;

	*dropped = 0;
	if (!holder)
		return true;
	doom(holder, matches, context);
	TAILQ_FOREACH(hold, &holder->holds, entry)
		if (hold->doomed) {
			holder_note_drop(hold);
			++*dropped;
		}
	if (*dropped && !holder_store(core, holder, cause)) {
		TAILQ_FOREACH(hold, &holder->holds, entry)
			hold->doomed = false;
		return false;
	}
	drop_doomed(core, holder);
	return true;
}

void core_drop_all(struct core *core)
{
	FOR_EACH_HOLDER(holder, core)
		core_drop_holder(core, holder);
}

bool core_restore_holder(struct core *core, const struct identity *who, uint64_t started,
			 usec expires_at, const struct hold_run *runs, size_t count)
{
	struct holder *holder = holder_get(core, who);
	struct cause ended;

	holder->process.started = started;
	if (expires_at <= core->now || !holder_watch(core, holder, &ended)) {
		holder_tidy(core, holder);
		return false;
	}
	holder_expire_at(core, holder, expires_at);
	for (size_t i = 0; i < count; i++)
		core_hold(core, who, &runs[i]);
	holder_tidy(core, holder);
	return count;
}
