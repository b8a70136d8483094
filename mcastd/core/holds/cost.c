/* What a request would add to its user's groups, and to the daemon's. */
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/holds/request.h"

/* The first of the user's holds on a group stands for it, so that 128 ranks count once. */
static const struct hold *first_hold_of(const struct membership *member, uint32_t uid)
{
	if (member)
		FOR_EACH_HOLD(hold, member)
			if (is_runtime(&hold->holder->identity) &&
			    hold->holder->identity.uid == uid)
				return hold;
	return NULL;
}

static size_t count_held(const struct core *core, uint32_t uid)
{
	const struct hold *hold;
	size_t count = 0;

	FOR_EACH_HOLDER(holder, core)
		if (is_runtime(&holder->identity) && holder->identity.uid == uid)
			TAILQ_FOREACH(hold, &holder->holds, entry)
				count += first_hold_of(hold->member, uid) == hold;
	return count;
}

struct named_group {
	UT_hash_handle hh;
	struct membership_key key;
};

/* Ranges may overlap, and two spellings may be one group. */
static bool is_first_mention(struct named_group **named, const struct selection *selection,
			     const struct address *address)
{
	struct membership_key key = selection_key(selection, address);
	struct named_group *entry;

	HASH_FIND(hh, *named, &key, sizeof(key), entry);
	if (entry)
		return false;
	entry = allocate(1, sizeof(*entry));
	entry->key = key;
	HASH_ADD(hh, *named, key, sizeof(key), entry);
	return true;
}

static void forget_named(struct named_group *named)
{
	struct named_group *entry = named, *next;

	HASH_CLEAR(hh, named);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
}

struct request_cost request_cost(const struct request *request, size_t quota)
{
	const struct core *core = request->core;
	bool has_quota = quota != SIZE_MAX;
	struct request_cost cost = { .held_by_user =
					     has_quota ? count_held(core, request->who.uid) : 0 };
	struct named_group *named = NULL;

	for (struct place at = { 0 }; at.part < request->part_count && cost.new_to_user <= quota;
	     request_advance(request, &at)) {
		struct address address = request_address(request, at);
		const struct selection *selection = request->parts[at.part].selection;
		const struct membership *member = selection_member(core, selection, &address);

		if (first_hold_of(member, request->who.uid) ||
		    (has_quota && !is_first_mention(&named, selection, &address)))
			continue;
		cost.new_to_daemon += !member;
		cost.new_to_user++;
	}
	forget_named(named);
	return cost;
}
