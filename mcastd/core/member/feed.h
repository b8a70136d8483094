/* Lets readers walk the groups at their own pace, without a copy or a queue for each. */
#pragma once

#include "mcastd/core/core.h"

/* A watcher that has yet to hear of this many groups that are gone is overrun. */
#define GRAVEYARD_MAX 20000

struct cursor {
	TAILQ_ENTRY(cursor) entry;
	struct membership *next;
	bool follows_changes;
	bool overrun;
	uint64_t opened_at;
};

/*
 * A cursor yields each group that is held. One that follows changes then yields a group again
 * whenever it has changed, or been left, since: a slow reader sees only the latest of its states.
 */
void cursor_open(struct core *core, struct cursor *cursor, bool follows_changes);
struct membership *cursor_take(struct cursor *cursor);
void cursor_close(struct core *core, struct cursor *cursor);

void feed_touch(struct core *core, struct membership *member);

/* Moves cursors off a group that is about to leave the core's table. */
void feed_skip(struct core *core, struct membership *member);

/* Takes over such a group, and frees it once every watcher has heard of its end. */
void feed_retire(struct core *core, struct membership *member);
void feed_bury(struct core *core);
