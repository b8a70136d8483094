#include "mcastd/core/sa/ask.h"

#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/kernel/join.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/guard.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/readiness.h"

/* It may be joined by value only while the SA lists this port under the MLID that we knew. */
static void check_suspect(struct core *core, struct membership *member,
			  const struct group_record *record)
{
	bool resumable = member->holds && !member->lost;

	if (resumable && (!record || !member_matches(member, record, member->confirmed_mlid))) {
		member->lost_at = core->now;
		member_lose(core, member);
		return;
	}
	member->suspect = false;
	member->debt = member->debt && record;
}

static void take_check(struct core *core, struct membership *member, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);
	bool perishable = member_is_perishable(member);
	uint16_t mlid = !member->assignment && member->confirmed_mlid ? member->confirmed_mlid
								      : member->attachment.mlid;

	if (!member->is_member) {
		check_suspect(core, member, record);
	} else if (reply->outcome == SA_NO_RECORDS ||
		   (perishable && record && !member_matches(member, record, mlid))) {
		core->counters.silent_losses += member->usable;
		member_lose(core, member);
		if (!perishable)
			failure_of_check(core, member);
	} else {
		if (record)
			attachment_adopt(member, record);
		if (member->assignment)
			assignment_checked(core, member);
		else
			member_confirm(core, member);
	}
}

static void take_answer(struct core *core, struct membership *member, enum errand errand,
			const struct sa_reply *reply)
{
	switch (errand) {
	case ERRAND_CHECK:
		take_check(core, member, reply);
		break;
	case ERRAND_DIAGNOSE:
		failure_explain(core, member, reply_group(reply));
		break;
	case ERRAND_DELETE:
		member->debt = false;
		break;
	case ERRAND_GUARD_EXISTS:
	case ERRAND_GUARD_LISTED:
		guard_answered(core, member, errand, reply);
		break;
	default:
		assignment_answered(core, member, errand, reply);
	}
}

/* Returns whether to give the errand up. */
static bool take_silence(struct core *core, struct membership *member, enum errand errand)
{
	readiness_distrust(member->key.interface);
	if (errand == ERRAND_DIAGNOSE) {
		failure_unanswered(core, member);
		return true;
	}
	if (errand == ERRAND_CHECK && member->is_member && !member->assignment) {
		member_confirm(core, member); /* the kernel's word must do */
		return true;
	}
	return false;
}

static void take_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct membership *member = query->subject;
	enum errand errand = member->errand;
	bool outdated = member->outdated || reply->outcome == SA_ABORTED;

	member->outdated = false;
	member_enter(core, member, PHASE_IDLE);
	if (!outdated) {
		member->errand = ERRAND_NONE;
		if (reply->outcome != SA_SILENT)
			take_answer(core, member, errand, reply);
		else if (!take_silence(core, member, errand))
			member->errand = (uint8_t)errand;
	}
	member_review(core, member);
}

void errand_send(struct core *core, struct membership *member)
{
	static const enum sa_operation operations[] = {
		[ERRAND_CHECK] = SA_GET_MEMBERSHIP,    [ERRAND_INSPECT] = SA_GET_GROUP,
		[ERRAND_DIAGNOSE] = SA_GET_GROUP,      [ERRAND_DELETE] = SA_DELETE_MEMBERSHIP,
		[ERRAND_LOOK_UP] = SA_LIST_SERVICES,   [ERRAND_PUBLISH] = SA_SET_SERVICE,
		[ERRAND_WITHDRAW] = SA_DELETE_SERVICE, [ERRAND_FIND_RIVALS] = SA_LIST_SERVICES,
		[ERRAND_GUARD_EXISTS] = SA_GET_GROUP,  [ERRAND_GUARD_LISTED] = SA_GET_MEMBERSHIP,
	};
	struct sa_request request = {
		.operation = operations[member->errand],
		.join_state = member_join_state(member),
		.group.mgid = *member_mgid(member),
	};

	if (member->assignment)
		request.service = assignment_request(core, member);
	member_enter(core, member, PHASE_ASKING);
	query_start(core, member->key.interface->port, QUERY_PACED, &request, take_reply, member);
}
