#include "mcastd/api/rights.h"

#include "mcastd/core/holds/holds.h"

#include <errno.h>
#include <sys/socket.h>

/* Each takes a descriptor. */
#define PROCESSES_A_USER 1024
#define PROCESSES_MAX 1900

#define SURVEY_COST SECOND
#define SURVEY_BURST 10

/* The rest is kept for root and the configuration. */
#define UNPRIVILEGED_GROUPS_MAX (GROUPS_MAX / 2)

static bool is_in_group(const struct caller *caller, gid_t wanted)
{
	bool found = caller->gid == wanted;
	socklen_t size = 0;
	gid_t *groups;

	if (found || !getsockopt(caller->socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) ||
	    errno != ERANGE)
		return found;
	groups = allocate(1, size);
	if (!getsockopt(caller->socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(*groups); i++)
			found |= groups[i] == wanted;
	free(groups);
	return found;
}

bool rights_check_caller(struct call *call)
{
	const struct config *config = &call->daemon->config;

	if (call->caller->is_privileged || !config->allow_group ||
	    is_in_group(call->caller, config->allow_gid))
		return true;
	return call_fail(call, "permission-denied",
			 "only members of the user group %s may hold groups (allow-group)",
			 config->allow_group);
}

/* The first of the user's holds on a group stands for it, so that 128 ranks count once. */
static const struct hold *first_hold_of(const struct membership *member, uint32_t uid)
{
	if (member)
		FOR_EACH_HOLD(hold, member)
			if (holder_is_runtime(hold->holder) && hold->holder->identity.uid == uid)
				return hold;
	return NULL;
}

static size_t count_held(const struct core *core, uint32_t uid)
{
	const struct hold *hold;
	size_t count = 0;

	FOR_EACH_HOLDER(holder, core)
		if (holder_is_runtime(holder) && holder->identity.uid == uid)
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

static bool check_processes(struct call *call, const struct identity *who)
{
	size_t of_user = 0, of_all = 0;

	if (who->kind != HOLDER_PROCESS || call->caller->is_privileged ||
	    holder_find(&call->daemon->core, who))
		return true;
	FOR_EACH_HOLDER(holder, &call->daemon->core)
		if (holder->identity.kind == HOLDER_PROCESS) {
			of_all++;
			of_user += holder->identity.uid == who->uid;
		}
	if (of_user < PROCESSES_A_USER && of_all < PROCESSES_MAX)
		return true;
	return call_fail(call, "quota-exceeded",
			 "at most %d processes of one user, and %d in all, "
			 "may hold groups",
			 PROCESSES_A_USER, PROCESSES_MAX);
}

bool rights_check_room(struct call *call, const struct request *request)
{
	const struct core *core = &call->daemon->core;
	bool privileged = call->caller->is_privileged;
	size_t quota = privileged ? SIZE_MAX : call->daemon->config.max_groups_per_user;
	size_t limit = privileged ? GROUPS_MAX : UNPRIVILEGED_GROUPS_MAX;
	size_t held = privileged ? 0 : count_held(core, request->who.uid);
	size_t asked = 0, new_to_user = 0, new_to_daemon = 0;
	struct named_group *named = NULL;

	for (size_t i = 0; i < request->part_count; i++)
		asked += request->parts[i].range.count;
	if (asked > limit)
		return call_fail(call, "too-many-groups", "one request may name at most %zu groups",
				 limit);
	for (struct place at = { 0 }; at.part < request->part_count && new_to_user <= quota;
	     request_advance(request, &at)) {
		struct address address = request_address(request, at);
		const struct selection *selection = request->parts[at.part].selection;
		const struct membership *member = selection_member(core, selection, &address);

		if (first_hold_of(member, request->who.uid) ||
		    (!privileged && !is_first_mention(&named, selection, &address)))
			continue;
		new_to_daemon += !member;
		new_to_user++;
	}
	forget_named(named);
	if (new_to_user && held + new_to_user > quota)
		return call_fail(call, "quota-exceeded",
				 "user %u holds %zu group%s and asks for %zu, but may hold %zu "
				 "(max-groups-per-user)",
				 request->who.uid, held, plural(held), asked, quota);
	if (new_to_daemon && HASH_COUNT(core->members) + new_to_daemon > limit)
		return call_fail(call, "too-many-groups",
				 "the daemon has %u groups, and takes no more "
				 "than %zu",
				 HASH_COUNT(core->members), limit);
	return check_processes(call, &request->who);
}

bool rights_check_survey(struct call *call)
{
	struct daemon *daemon = call->daemon;
	usec paid_at = larger(daemon->surveys_paid_at, daemon->core.now) + SURVEY_COST;

	if (call->caller->is_privileged)
		return true;
	if (paid_at > daemon->core.now + SURVEY_BURST * SURVEY_COST)
		return call_fail(call, "quota-exceeded",
				 "users other than root may together run doctor or fabric once a "
				 "second: try again");
	daemon->surveys_paid_at = paid_at;
	return true;
}
