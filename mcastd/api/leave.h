#pragma once

#include "mcastd/api/call.h"

/* Saves the holder without its doomed holds, and drops them. If that fails, so does the call. */
bool leave_doomed(struct call *call, struct holder *holder, size_t *dropped);

/* For a task that answers once the leaves have gone out, or at the deadline that leave_doomed set.
 */
bool leaves_are_sent(struct call *call);
