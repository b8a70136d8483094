/* The table of memberships, and what each shows to users. */
#pragma once

#include "mcastd/core/model.h"

/* Walks the groups; any of them may be destroyed meanwhile. */
#define FOR_EACH_MEMBER(member, core) \
	for (struct membership *member = (core)->members; member; (member) = member_after(member))

static inline struct membership *member_after(struct membership *member)
{
	do
		member = member->hh.next;
	while (member && member->gone);
	return member;
}

struct membership *member_find(const struct core *core, const struct membership_key *key);
struct membership *member_get(struct core *core, const struct membership_key *key);
void member_destroy(struct core *core, struct membership *member);
void members_free(struct core *core);

/* For a group that gets its first hold. PREDECESSOR, if any, had that hold on another interface. */
void member_start_history(struct membership *member, const struct membership *predecessor);

void member_enter(struct core *core, struct membership *member, enum phase phase);

/* Zero for an assigned job group that has no MGID now. */
const struct gid *member_mgid(const struct membership *member);

/* Whether its MGID would name another group after a loss. */
bool member_is_perishable(const struct membership *member);

/* Whether the record is of a group with that MLID, in this one's partition. */
bool member_matches(const struct membership *member, const struct group_record *record,
		    uint16_t mlid);

uint8_t member_join_state(const struct membership *member);
void member_set_verdict(struct membership *member, const struct verdict *verdict);
void member_want_mlid(struct membership *member, uint16_t mlid);
void member_save(struct core *core, struct membership *member);

struct status member_status(const struct membership *member);

/* Tells watchers if the status has changed. */
void member_show(struct core *core, struct membership *member);

/* The membership holds, with group->attachment: counts the generation and the outage. */
void member_confirm(struct core *core, struct membership *member);
