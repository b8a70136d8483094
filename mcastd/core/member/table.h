/* The table of memberships, their queues, and their lines in the stored state. */
#pragma once

#include "mcastd/core/model.h"

/* Walks the memberships; any of them may be destroyed meanwhile. */
#define FOR_EACH_MEMBER(member, core) \
	for (struct membership *member = (core)->members; member; (member) = member_after(member))

static inline struct membership *member_after(struct membership *member)
{
	do
		member = member->hh.next;
	while (member && member->is_gone);
	return member;
}

struct membership *member_find(const struct core *core, const struct membership_key *key);
struct membership *member_get(struct core *core, const struct membership_key *key);
void member_destroy(struct core *core, struct membership *member);
void members_free(struct core *core);

/* Puts it at the end of the queue of its step, having taken it out of that of FROM. */
void member_requeue(struct core *core, struct membership *member, struct next from);

/* The membership of its group on INTERFACE, if that is another of the same port and partition. */
struct membership *member_twin_on(const struct core *core, struct interface *interface,
				  const struct membership *member);

/* Whether its group is held on another interface of the same port and partition. */
bool member_has_held_twin(const struct core *core, const struct membership *member);

struct stored_membership member_to_store(const struct core *core, const struct membership *member);
void member_store(struct core *core, struct membership *member);

/* Whether a line of it has reached the disk, as it must before a Set: a crash would leave an
 * orphan. */
bool member_write(struct core *core, struct membership *member);
