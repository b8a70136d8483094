/* The order of changes, which the cursors of core.h follow. */
#pragma once

#include "mcastd/core/model.h"

void feed_touch(struct core *core, struct membership *member);

/* Moves cursors off a membership that is about to leave the core's table. */
void feed_skip(struct core *core, struct membership *member);

/* Takes over such a one, and frees it once every watcher has heard of its end. */
void feed_retire(struct core *core, struct membership *member);
void feed_bury(struct core *core);
