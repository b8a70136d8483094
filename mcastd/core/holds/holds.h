/* Who wants which group: holders, their holds, and the selections that tie holds to interfaces. */
#pragma once

#include "mcastd/core/model.h"

/* Walks the holders; the current one may be dropped. */
#define FOR_EACH_HOLDER(holder, core) \
	for (struct holder *holder = (core)->holders, *holder##_next; \
	     (holder) && (holder##_next = (holder)->hh.next, true); (holder) = holder##_next)

struct selection *selection_get(struct core *core, const struct terms *terms);
void selection_release(struct core *core, struct selection *selection);

/* Moves holds to the interfaces that their terms now select. */
void selections_update(struct core *core);

bool holder_watch(struct core *core, struct holder *holder, struct cause *cause);
struct holder *holder_find(const struct core *core, const struct identity *identity);
struct holder *holder_get(struct core *core, const struct identity *identity);
void holder_expire_at(struct core *core, struct holder *holder, usec when);

/* Frees it if it has no hold left. It may be NULL. */
void holder_tidy(struct core *core, struct holder *holder);

void holders_expire(struct core *core);

/* The group that such a hold would be on: its key, and the group if it exists. */
struct membership_key selection_key(const struct selection *selection,
				    const struct address *address);
struct membership *selection_member(const struct core *core, const struct selection *selection,
				    const struct address *address);
struct hold *hold_find(const struct core *core, const struct holder *holder,
		       const struct selection *selection, const struct address *address);

/* Returns the hold that is there already, or a new one, which is provisional. */
struct hold *hold_get(struct core *core, struct holder *holder, struct selection *selection,
		      const struct address *address, unsigned index);
void hold_drop(struct core *core, struct hold *hold);

void holds_free(struct core *core);
