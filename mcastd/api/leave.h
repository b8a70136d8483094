#pragma once

#include "mcastd/api/call.h"

/* Drops the holds that match, or all with NULL. If that cannot be saved, the call fails. */
bool leave_matching(struct call *call, const struct identity *who, member_test *matches,
		    const void *context, size_t *dropped);

/* For a task that answers once the leaves have gone out, or at the deadline that was set above. */
bool leaves_are_sent(struct call *call);
