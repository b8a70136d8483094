#include "mcastd/core/member/feed.h"

struct cursor {
	TAILQ_ENTRY(cursor) entry;
	struct membership *next;
	bool follows_changes;
	bool overrun;
	uint64_t opened_at;
};

static void point_at(struct cursor *cursor, struct membership *member)
{
	if (cursor->next)
		cursor->next->cursors--;
	cursor->next = member;
	if (member)
		member->cursors++;
}

static void advance(struct cursor *cursor)
{
	struct membership *member = cursor->next;

	point_at(cursor,
		 cursor->follows_changes ? TAILQ_NEXT(member, feed_entry) : member->hh.next);
}

struct cursor *cursor_open(struct core *core, bool follows_changes)
{
	struct cursor *cursor = allocate(1, sizeof(*cursor));

	*cursor = (struct cursor){ .follows_changes = follows_changes,
				   .opened_at = core->last_change };
	point_at(cursor, follows_changes ? TAILQ_FIRST(&core->feed) : core->members);
	TAILQ_INSERT_TAIL(&core->cursors, cursor, entry);
	return cursor;
}

bool cursor_has_more(const struct cursor *cursor)
{
	return cursor->next;
}

bool cursor_is_overrun(const struct cursor *cursor)
{
	return cursor->overrun;
}

uint16_t *member_log_mark(struct membership *member)
{
	return &member->log_mark;
}

struct membership *cursor_take(struct cursor *cursor)
{
	while (cursor->next) {
		struct membership *member = cursor->next;

		advance(cursor);
		if (member->holds ||
		    (cursor->follows_changes && member->change > cursor->opened_at))
			return member;
	}
	return NULL;
}

void cursor_close(struct core *core, struct cursor *cursor)
{
	if (!cursor)
		return;
	point_at(cursor, NULL);
	TAILQ_REMOVE(&core->cursors, cursor, entry);
	free(cursor);
}

static void step_over(struct core *core, const struct membership *member, bool follows_changes)
{
	struct cursor *cursor;

	if (member->cursors)
		TAILQ_FOREACH(cursor, &core->cursors, entry)
			if (cursor->next == member && cursor->follows_changes == follows_changes)
				advance(cursor);
}

static void unlist(struct core *core, struct membership *member)
{
	if (!member->change)
		return;
	step_over(core, member, true);
	TAILQ_REMOVE(&core->feed, member, feed_entry);
}

void feed_tell(struct core *core, struct follower *follower)
{
	core->follower_news += !follower->has_news;
	follower->has_news = true;
}

void feed_tell_followers(struct core *core, const struct holder *holder)
{
	struct follower *follower;

	LIST_FOREACH(follower, &holder->followers, entry)
		feed_tell(core, follower);
}

void feed_touch_holds(struct core *core, struct membership *member)
{
	struct cursor *cursor;

	unlist(core, member);
	member->change = ++core->last_change;
	TAILQ_INSERT_TAIL(&core->feed, member, feed_entry);
	TAILQ_FOREACH(cursor, &core->cursors, entry)
		if (cursor->follows_changes && !cursor->next && !cursor->overrun)
			point_at(cursor, member);
}

void feed_touch(struct core *core, struct membership *member)
{
	feed_touch_holds(core, member);
	FOR_EACH_HOLD(hold, member)
		feed_tell_followers(core, hold->holder);
}

void feed_skip(struct core *core, struct membership *member)
{
	step_over(core, member, false);
}

void feed_retire(struct core *core, struct membership *member)
{
	TAILQ_INSERT_TAIL(&core->graveyard, member, entry);
	core->graveyard_size++;
	core->buried_interfaces += !member->key.interface->buried++;
}

static struct cursor *slowest_watcher(const struct core *core)
{
	struct cursor *cursor, *slowest = NULL;

	TAILQ_FOREACH(cursor, &core->cursors, entry)
		if (cursor->follows_changes && cursor->next &&
		    (!slowest || cursor->next->change < slowest->next->change))
			slowest = cursor;
	return slowest;
}

void feed_bury(struct core *core)
{
	struct cursor *slowest = core->graveyard_size ? slowest_watcher(core) : NULL;

	FOR_EACH_SAFE(member, &core->graveyard, entry) {
		while (slowest && slowest->next->change <= member->change) {
			if (core->graveyard_size <= GRAVEYARD_MAX &&
			    core->buried_interfaces <= BURIED_INTERFACES_MAX)
				return;
			slowest->overrun = true;
			point_at(slowest, NULL);
			slowest = slowest_watcher(core);
		}
		unlist(core, member);
		TAILQ_REMOVE(&core->graveyard, member, entry);
		core->graveyard_size--;
		core->buried_interfaces -= !--member->key.interface->buried;
		interface_release(core, member->key.interface);
		free(member);
	}
}
