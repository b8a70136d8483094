/* A membership as JSON. It is printed directly: jansson would cost more than the join does. */
#pragma once

#include "lib/buffer.h"
#include "mcastd/core/member/table.h"

void group_json(struct buffer *out, const struct membership *member);

/* As one hold sees it: in its spelling, and with STATUS. */
void hold_json(struct buffer *out, const struct hold *hold, struct status status, bool unmet);

/* For a hold that was dropped while a Join waited for it. */
void dropped_hold_json(struct buffer *out, const struct selection *selection,
		       const struct address *address);
