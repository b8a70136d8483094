#include "mcastd/core/feed.h"

static void point_at(struct cursor *cursor, struct group *group)
{
	if (cursor->next)
		cursor->next->cursors--;
	cursor->next = group;
	if (group)
		group->cursors++;
}

static void advance(struct cursor *cursor)
{
	struct group *group = cursor->next;

	point_at(cursor, cursor->follows_changes ? TAILQ_NEXT(group, feed_entry) : group->hh.next);
}

void cursor_open(struct core *core, struct cursor *cursor, bool follows_changes)
{
	*cursor = (struct cursor){ .follows_changes = follows_changes,
				   .opened_at = core->last_change };
	point_at(cursor, follows_changes ? TAILQ_FIRST(&core->feed) : core->groups);
	TAILQ_INSERT_TAIL(&core->cursors, cursor, entry);
}

struct group *cursor_take(struct cursor *cursor)
{
	while (cursor->next) {
		struct group *group = cursor->next;

		advance(cursor);
		if (group->holds || (cursor->follows_changes && group->change > cursor->opened_at))
			return group;
	}
	return NULL;
}

void cursor_close(struct core *core, struct cursor *cursor)
{
	point_at(cursor, NULL);
	TAILQ_REMOVE(&core->cursors, cursor, entry);
}

static void step_over(struct core *core, const struct group *group, bool follows_changes)
{
	struct cursor *cursor;

	if (group->cursors)
		TAILQ_FOREACH(cursor, &core->cursors, entry)
			if (cursor->next == group && cursor->follows_changes == follows_changes)
				advance(cursor);
}

static void unlist(struct core *core, struct group *group)
{
	if (!group->change)
		return;
	step_over(core, group, true);
	TAILQ_REMOVE(&core->feed, group, feed_entry);
}

void feed_touch(struct core *core, struct group *group)
{
	struct cursor *cursor;

	unlist(core, group);
	group->change = ++core->last_change;
	TAILQ_INSERT_TAIL(&core->feed, group, feed_entry);
	TAILQ_FOREACH(cursor, &core->cursors, entry)
		if (cursor->follows_changes && !cursor->next && !cursor->overrun)
			point_at(cursor, group);
}

void feed_skip(struct core *core, struct group *group)
{
	step_over(core, group, false);
}

void feed_retire(struct core *core, struct group *group)
{
	TAILQ_INSERT_TAIL(&core->graveyard, group, entry);
	core->graveyard_size++;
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

	FOR_EACH_SAFE(group, &core->graveyard, entry) {
		while (slowest && slowest->next->change <= group->change) {
			if (core->graveyard_size <= GRAVEYARD_MAX)
				return;
			slowest->overrun = true;
			point_at(slowest, NULL);
			slowest = slowest_watcher(core);
		}
		unlist(core, group);
		TAILQ_REMOVE(&core->graveyard, group, entry);
		core->graveyard_size--;
		group->key.interface->users--;
		free(group);
	}
}
