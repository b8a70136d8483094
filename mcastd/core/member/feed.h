/* The order of changes, which the cursors of core.h follow. */
#pragma once

#include "mcastd/core/model.h"

void feed_touch(struct core *core, struct membership *member);

/* Only the list of its holds has changed, which is no news to those who have the others. */
void feed_touch_holds(struct core *core, struct membership *member);

void feed_tell(struct core *core, struct follower *follower);
void feed_tell_followers(struct core *core, const struct holder *holder);

/* Moves cursors off a membership that is about to leave the core's table. */
void feed_skip(struct core *core, struct membership *member);

/* Takes over such a one, and frees it once every watcher has heard of its end. */
void feed_retire(struct core *core, struct membership *member);
void feed_bury(struct core *core);
