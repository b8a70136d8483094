/* Streams the groups that match a call's parameters. */
#pragma once

#include "mcastd/api/call.h"
#include "mcastd/api/filter.h"

struct listing {
	struct filter filter;
	struct cursor *cursor;
	size_t dropped;
	bool tells_dropped;
};

/* Defers the call to TASK, with a listing as its state. Returns NULL if the call has failed. */
struct listing *listing_begin(struct call *call, const struct task *task, bool needs_groups);
void listing_step(struct call *call);
void listing_end(struct call *call);
