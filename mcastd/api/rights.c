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

static bool check_processes(struct call *call, const struct identity *who,
			    const struct request_cost *cost)
{
	if (who->kind != HOLDER_PROCESS || call->caller->is_privileged ||
	    (cost->processes_of_user < PROCESSES_A_USER && cost->processes < PROCESSES_MAX) ||
	    core_find_holder(call->core, who))
		return true;
	return call_fail(call, "quota-exceeded",
			 "at most %d processes of one user, and %d in all, "
			 "may hold groups",
			 PROCESSES_A_USER, PROCESSES_MAX);
}

static size_t limit_for(const struct caller *caller)
{
	return caller->is_privileged ? GROUPS_MAX : UNPRIVILEGED_GROUPS_MAX;
}

bool rights_check_size(struct call *call, size_t asked)
{
	return asked <= limit_for(call->caller) ||
	       call_fail(call, "too-many-groups", "one request may name at most %zu groups",
			 limit_for(call->caller));
}

bool rights_check_room(struct call *call, const struct identity *who, struct request *request,
		       size_t asked)
{
	bool privileged = call->caller->is_privileged;
	size_t quota = privileged ? SIZE_MAX : call->service->setup->config.max_groups_per_user;
	size_t limit = limit_for(call->caller), present = core_member_count(call->core);
	struct request_cost cost = request_cost(request, quota);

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
	return check_processes(call, who, &cost);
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
