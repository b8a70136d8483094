#include "mcastd/api/rights.h"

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
	const struct config *config = &call->service->setup->config;

	if (call->caller->is_privileged || !config->allow_group ||
	    is_in_group(call->caller, config->allow_gid))
		return true;
	return call_fail(call, "permission-denied",
			 "only members of the user group %s may hold groups (allow-group)",
			 config->allow_group);
}

static bool check_processes(struct call *call, const struct identity *who)
{
	size_t of_user = 0, of_all = 0;

	if (who->kind != HOLDER_PROCESS || call->caller->is_privileged ||
	    core_find_holder(call->core, who))
		return true;
	FOR_EACH_IN_CORE(holder, holder, call->core) {
		const struct identity *other = holder_view(holder).identity;

		of_all += other->kind == HOLDER_PROCESS;
		of_user += other->kind == HOLDER_PROCESS && other->uid == who->uid;
	}
	if (of_user < PROCESSES_A_USER && of_all < PROCESSES_MAX)
		return true;
	return call_fail(call, "quota-exceeded",
			 "at most %d processes of one user, and %d in all, "
			 "may hold groups",
			 PROCESSES_A_USER, PROCESSES_MAX);
}

bool rights_check_room(struct call *call, const struct identity *who, const struct request *request)
{
	bool privileged = call->caller->is_privileged;
	size_t quota = privileged ? SIZE_MAX : call->service->setup->config.max_groups_per_user;
	size_t limit = privileged ? GROUPS_MAX : UNPRIVILEGED_GROUPS_MAX;
	size_t asked = request_pending(request), present = core_member_count(call->core);
	struct request_cost cost;

	if (asked > limit)
		return call_fail(call, "too-many-groups", "one request may name at most %zu groups",
				 limit);
	cost = request_cost(request, quota);
	if (cost.new_to_user && cost.held_by_user + cost.new_to_user > quota)
		return call_fail(call, "quota-exceeded",
				 "user %u holds %zu group%s and asks for %zu, but may hold %zu "
				 "(max-groups-per-user)",
				 who->uid, cost.held_by_user, plural(cost.held_by_user), asked,
				 quota);
	if (cost.new_to_daemon && present + cost.new_to_daemon > limit)
		return call_fail(call, "too-many-groups",
				 "the daemon has %zu groups, and takes no more than %zu", present,
				 limit);
	return check_processes(call, who);
}

bool rights_check_survey(struct call *call)
{
	usec paid_at = larger(call->service->surveys_paid_at, call_now(call)) + SURVEY_COST;

	if (call->caller->is_privileged)
		return true;
	if (paid_at > call_now(call) + SURVEY_BURST * SURVEY_COST)
		return call_fail(call, "quota-exceeded",
				 "users other than root may together run doctor or fabric once a "
				 "second: try again");
	call->service->surveys_paid_at = paid_at;
	return true;
}
