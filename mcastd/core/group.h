/* The table of memberships, and what each shows to users. */
#pragma once

#include "mcastd/core/core.h"

/* Walks the groups; any of them may be destroyed meanwhile. */
#define FOR_EACH_GROUP(group, core) \
	for (struct group *group = (core)->groups; group; (group) = group_after(group))

static inline struct group *group_after(struct group *group)
{
	do
		group = group->hh.next;
	while (group && group->gone);
	return group;
}

struct status {
	enum state state;
	enum reason reason;
	const char *detail;
};

struct group *group_find(const struct core *core, const struct group_key *key);
struct group *group_get(struct core *core, const struct group_key *key);
void group_destroy(struct core *core, struct group *group);
void groups_free(struct core *core);

/* For a group that gets its first hold. PREDECESSOR, if any, had that hold on another interface. */
void group_start_history(struct group *group, const struct group *predecessor);

void group_enter(struct core *core, struct group *group, enum phase phase);

/* Zero for an assigned job group that has no MGID now. */
const struct gid *group_mgid(const struct group *group);

/* Whether its MGID would name another group after a loss. */
bool group_is_perishable(const struct group *group);

/* Whether the record is of a group with that MLID, in this one's partition. */
bool group_matches(const struct group *group, const struct group_record *record, uint16_t mlid);

/* For messages. */
struct address_text group_title(const struct group *group);

uint8_t group_join_state(const struct group *group);
void group_set_verdict(struct group *group, const struct verdict *verdict);
void group_want_mlid(struct group *group, uint16_t mlid);
void group_save(struct core *core, struct group *group);

struct status group_status(const struct group *group);

/* The same, unless require-full gates this hold. */
struct status hold_status(const struct hold *hold);

/* Tells watchers if the status has changed. */
void group_show(struct core *core, struct group *group);

/* The membership holds, with group->attachment: counts the generation and the outage. */
void group_confirm(struct core *core, struct group *group);
