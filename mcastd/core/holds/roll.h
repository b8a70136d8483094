/* The list of a membership's holds, in the order that model.h describes. */
#pragma once

#include "mcastd/core/model.h"

/* These also count the groups of the hold's user. */
void roll_add(struct membership *member, struct hold *hold);
void roll_remove(struct hold *hold);

/* MEMBER may be NULL. */
bool roll_has_user(const struct membership *member, uint32_t uid);

/* One of the holder's holds on the membership that passes the test. Either may be NULL. */
typedef bool hold_test(const struct hold *hold, const void *context);
struct hold *roll_search(const struct membership *member, const struct holder *holder,
			 hold_test *passes, const void *context);
