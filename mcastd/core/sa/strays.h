/*
 * Each copy of a Set of MGID 0 makes a group, and only one answer is used. The search for the
 * others is a debt on MGID 0, so it is saved, and waits for its interface, like any other.
 */
#pragma once

#include "mcastd/core/model.h"

/* Has the SA asked for assigned groups that list this port although nothing here holds them. */
void strays_suspect(struct core *core, struct interface *interface);

bool member_stands_for_strays(const struct membership *member);
void strays_run(struct core *core, struct interface *interface);
