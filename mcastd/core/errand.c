#include "mcastd/core/errand.h"

#include "mcastd/core/assigned.h"
#include "mcastd/core/failure.h"
#include "mcastd/core/group.h"
#include "mcastd/core/guard.h"
#include "mcastd/core/join.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"
#include "mcastd/core/readiness.h"

/* It may be joined by value only while the SA lists this port under the MLID that we knew. */
static void check_suspect(struct core *core, struct group *group, const struct group_record *record)
{
	bool resumable = group->holds && !group->lost;

	if (resumable && (!record || !group_matches(group, record, group->confirmed_mlid))) {
		group->lost_at = core->now;
		group_lose(core, group);
		return;
	}
	group->suspect = false;
	group->debt = group->debt && record;
}

static void take_check(struct core *core, struct group *group, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	bool perishable = group_is_perishable(group);
	uint16_t mlid = !group->assignment && group->confirmed_mlid ? group->confirmed_mlid
								    : group->attachment.mlid;

	if (!group->member) {
		check_suspect(core, group, record);
	} else if (reply->outcome == SA_NO_RECORDS ||
		   (perishable && record && !group_matches(group, record, mlid))) {
		core->counters.silent_losses += group->usable;
		group_lose(core, group);
		if (!perishable)
			failure_of_check(core, group);
	} else {
		if (record)
			attachment_adopt(group, record);
		if (group->assignment)
			assignment_checked(core, group);
		else
			group_confirm(core, group);
	}
}

static void take_answer(struct core *core, struct group *group, enum errand errand,
			const struct sa_reply *reply)
{
	switch (errand) {
	case ERRAND_CHECK:
		take_check(core, group, reply);
		break;
	case ERRAND_DIAGNOSE:
		failure_explain(core, group, reply_group(reply));
		break;
	case ERRAND_DELETE:
		group->debt = false;
		break;
	case ERRAND_GUARD_EXISTS:
	case ERRAND_GUARD_LISTED:
		guard_answered(core, group, errand, reply);
		break;
	default:
		assignment_answered(core, group, errand, reply);
	}
}

/* Returns whether to give the errand up. */
static bool take_silence(struct core *core, struct group *group, enum errand errand)
{
	readiness_distrust(group->key.interface);
	if (errand == ERRAND_DIAGNOSE) {
		failure_unanswered(core, group);
		return true;
	}
	if (errand == ERRAND_CHECK && group->member && !group->assignment) {
		group_confirm(core, group); /* the kernel's word must do */
		return true;
	}
	return false;
}

static void take_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct group *group = query->subject;
	enum errand errand = group->errand;
	bool outdated = group->outdated || reply->outcome == SA_ABORTED;

	group->outdated = false;
	group_enter(core, group, PHASE_IDLE);
	if (!outdated) {
		group->errand = ERRAND_NONE;
		if (reply->outcome != SA_SILENT)
			take_answer(core, group, errand, reply);
		else if (!take_silence(core, group, errand))
			group->errand = (uint8_t)errand;
	}
	group_review(core, group);
}

void errand_send(struct core *core, struct group *group)
{
	static const enum sa_operation operations[] = {
		[ERRAND_CHECK] = SA_GET_MEMBERSHIP,    [ERRAND_INSPECT] = SA_GET_GROUP,
		[ERRAND_DIAGNOSE] = SA_GET_GROUP,      [ERRAND_DELETE] = SA_DELETE_MEMBERSHIP,
		[ERRAND_LOOK_UP] = SA_LIST_SERVICES,   [ERRAND_PUBLISH] = SA_SET_SERVICE,
		[ERRAND_WITHDRAW] = SA_DELETE_SERVICE, [ERRAND_FIND_RIVALS] = SA_LIST_SERVICES,
		[ERRAND_GUARD_EXISTS] = SA_GET_GROUP,  [ERRAND_GUARD_LISTED] = SA_GET_MEMBERSHIP,
	};
	struct sa_request request = {
		.operation = operations[group->errand],
		.join_state = group_join_state(group),
		.group.mgid = *group_mgid(group),
	};

	if (group->assignment)
		request.service = assignment_request(core, group);
	group_enter(core, group, PHASE_ASKING);
	query_start(core, group->key.interface->port, QUERY_PACED, &request, take_reply, group);
}
