#include "mcastd/api/leave.h"

#include "mcastd/api/list.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"

#define LEAVE_WAIT (2 * SECOND)

bool leave_matching(struct call *call, const struct identity *who, member_test *matches,
		    const void *context, size_t *dropped)
{
	struct cause cause;

	if (!core_drop_holds(call->core, who, matches, context, dropped, &cause))
		return call_fail(call, "cannot-save", "%s", cause.text);
	call->deadline = call_now(call) + (*dropped ? LEAVE_WAIT : 0);
	return true;
}

bool leaves_are_sent(struct call *call)
{
	return !core_is_leaving(call->core);
}

void method_leave(struct call *call)
{
	static const struct task task = { leaves_are_sent, listing_step, listing_end };
	struct listing *listing = listing_begin(call, &task, true);
	struct identity who = { .kind = HOLDER_USER };

	if (listing && parameter_uid(call, true, &who.uid) && parameter_process(call, &who))
		listing->tells_dropped = leave_matching(call, &who, filter_test, &listing->filter,
							&listing->dropped);
}
