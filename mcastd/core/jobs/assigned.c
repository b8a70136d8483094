#include "mcastd/core/jobs/assigned.h"

#include "mcastd/core/jobs/answers.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/status.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/room.h"
#include "mcastd/core/sa/set.h"
#include "mcastd/core/sa/strays.h"

#define LOSSES_IN_A_ROW_MAX 3

struct assignment *assignment_get(struct core *core, struct membership *member)
{
	if (!member->assignment) {
		member->assignment = allocate(1, sizeof(*member->assignment));
		member->assignment->member = member;
		TAILQ_INSERT_TAIL(&core->assignments, member->assignment, entry);
		member_change(core, member, EVENT_DISOWNED);
	}
	return member->assignment;
}

void assignment_inherit(struct assignment *assignment, const struct assignment *predecessor)
{
	assignment->is_owner = predecessor->is_owner;
	if (assignment->stage != STAGE_NONE || assignment->query)
		return;
	assignment->record = predecessor->record;
	assignment->is_published |= predecessor->is_published;
	assignment->is_wary = predecessor->is_wary || predecessor->claims_mgid;
}

void assignment_set_role(struct core *core, struct assignment *assignment, bool is_owner)
{
	if (assignment->is_owner == is_owner)
		return;
	assignment->is_owner = is_owner;
	assignment->is_wary = false;
	member_set_verdict(assignment->member, NULL);
	stage_give_up(core, assignment);
	if (assignment->member->is_stored)
		member_store(core, assignment->member);
}

/* Nothing of an earlier MGID is left in it. */
static bool is_clear(const struct membership *member)
{
	return !member->state.kernel && !member->state.debt && !member->query &&
	       !member->old_ticket;
}

static void take_loss(struct core *core, struct assignment *assignment)
{
	struct evidence evidence;
	struct verdict verdict;

	if (assignment->failures < LOSSES_IN_A_ROW_MAX - 1 || !assignment->is_owner) {
		if (assignment->is_owner)
			assignment->failures++;
		stage_lose(core, assignment);
		return;
	}
	evidence = failure_evidence(assignment->member, NULL);
	verdict = diagnose_assignment_refusal(&evidence);
	stage_give_up(core, assignment);
	stage_wait(core, assignment, &verdict);
}

/* An MGID that programs have is remembered, for when the interface or the partition is back. */
static void shelve(struct core *core, struct assignment *assignment)
{
	if (stage_can_regain(core, assignment)) {
		if (assignment->stage > STAGE_LOST)
			stage_lose(core, assignment);
	} else if (assignment->claims_mgid && assignment->member->state.is_lost) {
		stage_distrust(core, assignment);
	} else if (assignment->stage != STAGE_NONE) {
		stage_give_up(
			core,
			assignment); /* nothing was lost, so the job's record is as good as ever */
	}
	assignment->due_at = assignment->failures = 0;
	member_set_verdict(assignment->member, NULL);
}

static void show_lack_of_umad(struct membership *member)
{
	struct verdict verdict =
		verdict_of(REASON_REFUSED,
			   "an assigned group is published through umad, which the daemon cannot "
			   "open (%s): give it access, or use a derived group",
			   strerror(member->key.interface->port->facts.umad_error));

	member_set_verdict(member, &verdict);
}

static enum job_request request_for_new_mgid(struct core *core, struct assignment *assignment)
{
	struct membership *member = assignment->member;

	if (!is_clear(member) || !core_is_due(core, assignment->due_at))
		return JOB_NO_REQUEST;
	if (!assignment->is_owner)
		return JOB_LOOK_UP;
	if (core->settings.mlid_mode != MLID_OFF && !member->history.wanted_mlid)
		return JOB_AWAIT_MLID;
	return JOB_ASSIGN;
}

static bool is_check_due(struct core *core, const struct assignment *assignment)
{
	const struct membership *member = assignment->member;
	bool has_just_joined =
		!state_is_joined(&member->state) && member->since >= assignment->checked_at;

	return member->state.next.step == STEP_JOINED &&
	       (has_just_joined || core_is_due(core, assignment->due_at));
}

static enum job_request next_request(struct core *core, struct assignment *assignment)
{
	static const enum job_request requests[] = {
		[STAGE_NAMED] = JOB_INSPECT,	     [STAGE_LOST] = JOB_INSPECT,
		[STAGE_PRESENT] = JOB_LOOK_UP,	     [STAGE_UNOPPOSED] = JOB_FIND_RIVALS,
		[STAGE_CLEARED] = JOB_SET,	     [STAGE_TO_COMPARE] = JOB_LOOK_UP,
		[STAGE_TO_DEFEND] = JOB_FIND_RIVALS, [STAGE_TO_PUBLISH] = JOB_PUBLISH,
	};
	const struct membership *member = assignment->member;

	if (assignment->stage == STAGE_NONE)
		return request_for_new_mgid(core, assignment);
	if (assignment->stage == STAGE_LENT)
		return is_check_due(core, assignment) ? JOB_CHECK : JOB_NO_REQUEST;
	if (assignment->stage == STAGE_CLEARED && !member_write(core, assignment->member)) {
		stage_lend(core, assignment); /* a join alone leaves nothing behind in a crash */
		return JOB_NO_REQUEST;
	}
	if (assignment->stage == STAGE_LOST && (member->state.kernel || member->query))
		return JOB_NO_REQUEST;
	return requests[assignment->stage];
}

/* A record must not outlive its group: followers would join whatever gets that MGID next. */
static bool must_withdraw(const struct assignment *assignment, const struct circumstances *now)
{
	return assignment->is_published && now->can_ask &&
	       (!now->is_wanted || assignment->stage == STAGE_NONE);
}

static bool must_keep(const struct assignment *assignment, const struct circumstances *now)
{
	const struct member_state *state = &assignment->member->state;

	if (assignment->query || assignment->request)
		return true;
	/* A join that was disowned has to leave before the MGID is regained. */
	return now->is_wanted && assignment->stage != STAGE_NONE &&
	       !(state->is_lost && state->kernel);
}

static void set_request_due(struct core *core, struct assignment *assignment,
			    enum job_request request)
{
	size_t *waiting = &assignment->member->key.interface->waiting_jobs;

	*waiting = *waiting - (assignment->request != JOB_NO_REQUEST) + (request != JOB_NO_REQUEST);
	core->moves += request != assignment->request;
	assignment->request = (uint8_t)request;
	assignment->awaits_mlid = request == JOB_AWAIT_MLID;
}

static void follow_membership(struct core *core, struct assignment *assignment,
			      const struct circumstances *now)
{
	struct membership *member = assignment->member;

	if (!now->is_wanted)
		shelve(core, assignment);
	else if (assignment->stage >= STAGE_LENT && member->state.is_lost)
		take_loss(core, assignment);
	else if (assignment->stage > STAGE_LENT && !state_is_member(&member->state))
		stage_enter(core, assignment, STAGE_LENT); /* it is changing its join state */
	if (now->is_wanted && !now->has_umad && !member->reason)
		show_lack_of_umad(member);
	if (!assignment->claims_mgid && is_clear(member))
		assignment->mgid = (struct gid){ 0 };
}

/* It may be destroyed, with its membership. */
static void review(struct core *core, struct assignment *assignment)
{
	struct membership *member = assignment->member;
	struct circumstances now = member_circumstances(core, member);
	enum job_request request = JOB_NO_REQUEST;
	bool keep;

	follow_membership(core, assignment, &now);
	if (!assignment->query && must_withdraw(assignment, &now))
		request = JOB_WITHDRAW;
	else if (!assignment->query && now.is_wanted && now.has_umad)
		request = next_request(core, assignment);
	set_request_due(core, assignment, request);
	keep = must_keep(assignment, &now);
	if (keep != member->state.is_kept)
		member_change(core, member, keep ? EVENT_KEPT : EVENT_RELEASED);
	member_review(core, member);
}

static bool is_at_ease(struct core *core, const struct assignment *assignment)
{
	return assignment->stage == STAGE_LENT && state_is_joined(&assignment->member->state) &&
	       !assignment_is_busy(assignment) && !core_is_due(core, assignment->due_at);
}

void assignments_run(struct core *core)
{
	FOR_EACH_SAFE(assignment, &core->assignments, entry)
		if (!is_at_ease(core, assignment))
			review(core, assignment);
}

void assignment_hurry(struct core *core, struct assignment *assignment)
{
	assignment->poll_delay = assignment->due_at = 0;
	review(core, assignment);
}

void assignments_reset(struct core *core, const struct interface *interface)
{
	struct assignment *assignment;

	TAILQ_FOREACH(assignment, &core->assignments, entry) {
		if (assignment->member->key.interface != interface)
			continue;
		if (assignment->claims_mgid)
			stage_lose(core, assignment);
		else if (!assignment->is_owner)
			stage_give_up(core, assignment);
		assignment->first_stamp = assignment->poll_delay = assignment->due_at =
			assignment->failures = 0;
	}
}

void assignment_restore(struct core *core, struct assignment *assignment,
			const struct stored_membership *stored)
{
	struct membership *member = assignment->member;

	assignment->is_owner |= stored->is_owner;
	assignment->is_published = stored->published;
	assignment->is_wary = !assignment->is_owner && stored->generation;
	assignment->mgid = assignment->programs_mgid = stored->assigned_mgid;
	assignment->record = (struct service_record){ .mgid = stored->assigned_mgid,
						      .birth = stored->birth,
						      .mlid = stored->mlid,
						      .pkey = stored->pkey };
	if (stored->is_owner || stored->published)
		assignment->record.owner = member->key.interface->port->facts.gid;
	if (!gid_is_zero(&assignment->mgid)) {
		assignment->is_in_use = stored->generation && !stored->lost;
		if (!stored->lost && stored->is_owner == assignment->is_owner)
			stage_lend(core, assignment);
		member_change(core, member, EVENT_MAY_BE_LISTED);
		member_change(core, member, EVENT_DEBT_DOUBTED);
		if (assignment->claims_mgid && stage_can_regain(core, assignment))
			stage_lose(core, assignment);
	}
	review(core, assignment);
}

static void take_reply(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct assignment *assignment = query->subject;
	struct interface *interface = assignment->member->key.interface;
	bool is_answered = !query_is_void(query, reply) && reply->outcome != SA_SILENT;

	assignment->query = NULL;
	if (reply->outcome == SA_SILENT)
		readiness_distrust(interface);
	if (query->purpose == JOB_ASSIGN && (!is_answered || query->tries > 1))
		strays_suspect(core, interface);
	if (is_answered && query->purpose == JOB_CHECK)
		assignment->checked_at = core->now;
	if (is_answered)
		assignment_answered(core, assignment, query->purpose, reply);
	else if (query->purpose == JOB_SET && assignment->stage == STAGE_CLEARED)
		stage_enter(core, assignment, STAGE_LOST);
	if (reply->outcome != SA_ABORTED)
		review(core, assignment);
}

static struct sa_request prepare_set(struct core *core, struct assignment *assignment)
{
	struct membership *member = assignment->member;
	bool is_new = assignment->request == JOB_ASSIGN;

	if (!member->state.debt && !member->old_ticket)
		member_change(core, member,
			      member_circumstances(core, member).wants_full ? EVENT_AS_FULL
									    : EVENT_AS_SEND_ONLY);
	if (!is_new) {
		member_change(core, member, EVENT_MAY_BE_LISTED);
		member_change(core, member, EVENT_DEBT_DOUBTED);
	}
	member_store(core, member);
	return set_request(core, member,
			   is_new ? member->history.wanted_mlid : assignment->record.mlid);
}

static void prepare_publication(struct core *core, struct assignment *assignment)
{
	const struct interface *interface = assignment->member->key.interface;
	struct service_record *record = &assignment->record;

	record->owner = interface->port->facts.gid;
	record->pkey = interface->link.mapping.pkey;
	record->stamp = larger(core->now, record->stamp + 1);
	if (!assignment->is_published) {
		assignment->is_published = true;
		member_store(core, assignment->member);
	}
}

static struct sa_request prepare(struct core *core, struct assignment *assignment)
{
	static const enum sa_operation operations[] = {
		[JOB_INSPECT] = SA_GET_GROUP,	[JOB_CHECK] = SA_GET_MEMBERSHIP,
		[JOB_LOOK_UP] = SA_GET_SERVICE, [JOB_FIND_RIVALS] = SA_GET_SERVICE,
		[JOB_PUBLISH] = SA_SET_SERVICE, [JOB_WITHDRAW] = SA_DELETE_SERVICE,
	};
	const struct membership *member = assignment->member;
	struct sa_request request = { .operation = operations[assignment->request] };

	if (assignment->request == JOB_ASSIGN || assignment->request == JOB_SET)
		return prepare_set(core, assignment);
	if (assignment->request == JOB_PUBLISH)
		prepare_publication(core, assignment);
	request.group.mgid = assignment->record.mgid;
	request.service = assignment->record;
	request.service.name = member->key.mgid;
	if (request.operation == SA_GET_SERVICE)
		request.service.pkey = member->key.interface->link.mapping.pkey;
	if (assignment->request == JOB_LOOK_UP)
		request.service.mgid = (struct gid){ 0 };
	return request;
}

/* A new group comes last: the SA could give it the MGID that another is about to regain. */
struct membership *assignment_to_send(const struct core *core, const struct interface *interface)
{
	struct assignment *assignment, *new_group = NULL;

	TAILQ_FOREACH(assignment, &core->assignments, entry) {
		if (assignment->member->key.interface != interface ||
		    assignment->request < JOB_ASSIGN)
			continue;
		if (assignment->request != JOB_ASSIGN)
			return assignment->member;
		new_group = new_group ? new_group : assignment;
	}
	return new_group ? new_group->member : NULL;
}

/* A crash would leave a new group or record behind, unless it is on the disk. */
static bool is_written(struct core *core, struct assignment *assignment, bool was_published)
{
	bool is_news = assignment->request == JOB_ASSIGN ||
		       (assignment->request == JOB_PUBLISH && !was_published);
	struct verdict verdict;

	if (!is_news || core->actions->write_stored(core->context))
		return true;
	verdict = verdict_of(REASON_REFUSED,
			     "the daemon cannot write its state file, and asks the SA for nothing "
			     "that a crash would leave behind: see its log");
	assignment->is_published = was_published;
	if (assignment->request == JOB_PUBLISH)
		stage_enter(core, assignment, STAGE_LENT);
	stage_wait(core, assignment, &verdict);
	return false;
}

static bool has_room(struct core *core, struct assignment *assignment)
{
	const struct port *port = assignment->member->key.interface->port;
	struct verdict verdict;

	if (assignment->request != JOB_ASSIGN || port_has_room(core, port))
		return true;
	verdict = room_verdict(core, port);
	stage_wait(core, assignment, &verdict);
	return false;
}

void assignment_send(struct core *core, struct membership *member)
{
	struct assignment *assignment = member->assignment;
	bool was_published = assignment->is_published;
	struct sa_request request = prepare(core, assignment);

	if (has_room(core, assignment) && is_written(core, assignment, was_published)) {
		assignment->query = query_start(core, member->key.interface->port, QUERY_PACED,
						&request, take_reply, assignment);
		assignment->query->purpose = assignment->request;
	}
	set_request_due(core, assignment, JOB_NO_REQUEST);
}
