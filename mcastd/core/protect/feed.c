#include "mcastd/core/protect/feed.h"

#define ENDED_MAX ((size_t)8 * PROTECTED_MAX)

static void begin_pass(const struct core *core, struct protection_cursor *cursor)
{
	cursor->next = TAILQ_FIRST(&core->protection->all);
	cursor->seeing = core->protection->last_change;
}

struct protection_cursor *protection_cursor_open(struct core *core, bool follows_changes)
{
	struct protection_cursor *cursor = allocate(1, sizeof(*cursor));

	cursor->follows_changes = follows_changes;
	cursor->opened_at = core->protection->last_change;
	begin_pass(core, cursor);
	TAILQ_INSERT_TAIL(&core->protection->cursors, cursor, entry);
	return cursor;
}

void protection_cursor_close(struct core *core, struct protection_cursor *cursor)
{
	if (cursor)
		TAILQ_REMOVE(&core->protection->cursors, cursor, entry);
	free(cursor);
}

bool protection_cursor_has_more(const struct core *core, const struct protection_cursor *cursor)
{
	return cursor->next ||
	       (cursor->follows_changes && cursor->seeing < core->protection->last_change);
}

bool protection_cursor_is_overrun(const struct protection_cursor *cursor)
{
	return cursor->is_overrun;
}

/* What has changed since the pass began is left to the next one, so that it is shown once. */
static bool is_news(const struct protection_cursor *cursor, const struct protection *protection)
{
	if (!cursor->follows_changes)
		return protection->port;
	return protection->change > cursor->seen && protection->change <= cursor->seeing &&
	       (protection->port || protection->change > cursor->opened_at);
}

const struct protection *protection_cursor_take(const struct core *core,
						struct protection_cursor *cursor)
{
	while (protection_cursor_has_more(core, cursor)) {
		const struct protection *protection = cursor->next;

		if (!protection) {
			cursor->seen = cursor->seeing;
			begin_pass(core, cursor);
			continue;
		}
		cursor->next = TAILQ_NEXT(protection, feed_entry);
		if (is_news(cursor, protection))
			return protection;
	}
	return NULL;
}

static bool has_yet_to_see(const struct protection_cursor *cursor,
			   const struct protection *protection)
{
	return cursor->follows_changes && !cursor->is_overrun &&
	       protection->change > (cursor->next ? cursor->seen : cursor->seeing);
}

static bool can_bury(struct protection_feed *feed, const struct protection *protection)
{
	struct protection_cursor *cursor;

	TAILQ_FOREACH(cursor, &feed->cursors, entry) {
		if (!has_yet_to_see(cursor, protection))
			continue;
		if (feed->ended <= ENDED_MAX)
			return false;
		cursor->is_overrun = true;
	}
	return true;
}

void protections_bury(struct core *core)
{
	struct protection_feed *feed = core->protection;
	struct protection_cursor *cursor;

	if (!feed->ended)
		return;
	FOR_EACH_SAFE(protection, &feed->all, feed_entry) {
		if (protection->port || !can_bury(feed, protection))
			continue;
		TAILQ_FOREACH(cursor, &feed->cursors, entry)
			if (cursor->next == protection)
				cursor->next = TAILQ_NEXT(protection, feed_entry);
		TAILQ_REMOVE(&feed->all, protection, feed_entry);
		feed->ended--;
		free(protection);
	}
}
