#include "mcastd/core/sa/ask.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/mlid.h"
#include "mcastd/core/sa/readiness.h"

/* An assigned MGID may be joined only while the SA lists this port under the MLID that we knew. */
static void take_proof(struct core *core, struct membership *member,
		       const struct group_record *record)
{
	bool is_resumed = member_is_perishable(member) && member->holds && !member->state.is_lost;

	if (is_resumed &&
	    (!record || !member_matches(member, record, member->history.confirmed_mlid))) {
		member->history.lost_at = core->now;
		member_change(core, member, EVENT_LOSS);
	} else if (!record && core->now < core->abandoned_joins_end_at) {
		failure_ask_again_later(core, member);
	} else {
		if (record)
			mlid_note_still_listed(member);
		member_change(core, member, record ? EVENT_DEBT_PROVEN : EVENT_DEBT_ENDED);
	}
}

static bool is_strangers(const struct membership *member, const struct group_record *record)
{
	const struct history *history = &member->history;
	uint16_t mlid =
		history->confirmed_mlid ? history->confirmed_mlid : history->attachment.mlid;

	if (!member_is_perishable(member))
		return false;
	return record ? !member_matches(member, record, mlid) : history->attachment.mlid != mlid;
}

static void take_check(struct core *core, struct membership *member, const struct sa_reply *reply)
{
	const struct group_record *record = reply_group(reply);

	if (!state_is_member(&member->state)) {
		if (reply->outcome != SA_SILENT)
			take_proof(core, member, record);
	} else if (reply->outcome == SA_NO_RECORDS || is_strangers(member, record)) {
		member_change(core, member, EVENT_LOSS);
		if (!member_is_perishable(member))
			member_change(core, member, EVENT_NOT_LISTED);
	} else {
		if (record) /* or else the kernel's word must do */
			history_adopt(member, record);
		member_change(core, member, EVENT_CONFIRMED);
	}
}

static enum event read_guard(const struct core *core, const struct membership *member,
			     enum question question, bool is_absent)
{
	if (question == QUESTION_GUARD_LISTED)
		return is_absent ? EVENT_GUARD_PASSED : EVENT_GUARD_SAW_PORT;
	if (!is_absent)
		return EVENT_GUARD_SAW_GROUP;
	return member_is_wanted(core, member) ? EVENT_LOSS : EVENT_DEBT_ENDED;
}

/* A question that meets silence and changes nothing is asked again. */
static void take_answer(struct core *core, struct membership *member, enum question question,
			const struct sa_reply *reply)
{
	bool is_silent = reply->outcome == SA_SILENT;

	if (is_silent)
		readiness_distrust(member->key.interface);
	if (question == QUESTION_CHECK)
		take_check(core, member, reply);
	else if (question == QUESTION_WHY && is_silent)
		failure_unanswered(core, member);
	else if (question == QUESTION_WHY)
		failure_explain(core, member, reply_group(reply));
	else if (question == QUESTION_DELETE && !is_silent)
		member_change(core, member, EVENT_DEBT_ENDED);
	else if (!is_silent)
		member_change(core, member,
			      read_guard(core, member, question, reply->outcome == SA_NO_RECORDS));
}

static void take_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct membership *member = query->subject;

	member->query = NULL;
	member_change(core, member, EVENT_ANSWERED);
	if (!query_is_void(query, reply))
		take_answer(core, member, query->purpose, reply);
	member_review(core, member);
}

void ask_send(struct core *core, struct membership *member)
{
	static const enum sa_operation operations[] = {
		[QUESTION_CHECK] = SA_GET_MEMBERSHIP,	     [QUESTION_WHY] = SA_GET_GROUP,
		[QUESTION_DELETE] = SA_DELETE_MEMBERSHIP,    [QUESTION_GUARD_EXISTS] = SA_GET_GROUP,
		[QUESTION_GUARD_LISTED] = SA_GET_MEMBERSHIP,
	};
	struct sa_request request = {
		.operation = operations[member->state.next.question],
		.join_state = member_join_state(member),
		.group.mgid = *member_mgid(member),
	};
	struct interface *interface = member->key.interface;
	bool is_delete = member->state.next.question == QUESTION_DELETE;

	/* News may be on its way that lets programs join again. An orphan is the safer error. */
	if (is_delete && core->actions->has_news(core->context)) {
		member_apply(core, member, EVENT_WAIT_FOR_NEWS);
		return;
	}
	member->query = query_start(core, interface->port, is_delete ? QUERY_ONCE : QUERY_PACED,
				    &request, take_reply, member);
	member->query->purpose = member->state.next.question;
	member_apply(core, member, EVENT_ASKED);
}
