#include "mcastd/api/leave.h"

#include "mcastd/api/list.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/core/holds/holds.h"
#include "mcastd/state/journal.h"
#include "mcastd/wants.h"

#define LEAVE_WAIT (2 * SECOND)

bool leave_doomed(struct call *call, struct holder *holder, size_t *dropped)
{
	const struct hold *hold;
	struct cause cause;

	*dropped = 0;
	if (holder)
		TAILQ_FOREACH(hold, &holder->holds, entry)
			*dropped += hold->doomed;
	call->deadline = call->daemon->core.now + (*dropped ? LEAVE_WAIT : 0);
	if (!*dropped)
		return true;
	if (!journal_save_holder(call->daemon, holder, &cause)) {
		holder_doom(holder, false);
		return call_fail(call, "cannot-save", "%s", cause.text);
	}
	holder_drop_doomed(&call->daemon->core, holder);
	return true;
}

bool leaves_are_sent(struct call *call)
{
	return !core_is_leaving(&call->daemon->core);
}

void method_leave(struct call *call)
{
	static const struct task task = { leaves_are_sent, listing_step, listing_end };
	struct listing *listing = listing_begin(call, &task, true);
	struct identity who = { .kind = HOLDER_USER };
	struct holder *holder;
	struct hold *hold;
	size_t dropped;

	if (!listing || !parameter_uid(call, true, &who.uid))
		return;
	holder = holder_find(&call->daemon->core, &who);
	if (holder)
		TAILQ_FOREACH(hold, &holder->holds, entry)
			hold->doomed = filter_matches(&listing->filter, hold->member);
	if (leave_doomed(call, holder, &dropped))
		listing->fields = json_pack("{s:I}", "dropped", (json_int_t)dropped);
}
