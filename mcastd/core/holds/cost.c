/* What a request would add to its user's groups, and to the daemon's. */
#include "mcastd/core/holds/holds.h"
#include "mcastd/core/holds/request.h"
#include "mcastd/core/holds/roll.h"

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

void request_forget_cost(struct request *request)
{
	struct named_group *entry = request->named, *next;

	HASH_CLEAR(hh, request->named);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
}

static void count_next(struct request *request, bool has_quota)
{
	struct address address = request_address(request, request->counted);
	const struct selection *selection = request->parts[request->counted.part].selection;
	const struct membership *member = selection_member(request->core, selection, &address);

	request_advance(request, &request->counted);
	if (roll_has_user(member, request->follower.who.uid) ||
	    (has_quota && !is_first_mention(&request->named, selection, &address)))
		return;
	request->cost.new_to_daemon += !member;
	request->cost.new_to_user++;
}

struct request_cost request_cost(struct request *request, size_t quota)
{
	const struct account *account = account_find(request->core, request->follower.who.uid);
	struct request_cost *cost = &request->cost;

	cost->held_by_user = account ? account->groups : 0;
	cost->processes_of_user = account ? account->processes : 0;
	cost->processes = request->core->process_count;
	while (request->counted.part < request->part_count && cost->new_to_user <= quota)
		count_next(request, quota != SIZE_MAX);
	return *cost;
}
