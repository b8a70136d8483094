#include "mcastd/core/jobs/stage.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/status.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/query.h"

#include <stdio.h>

#define RENEWAL (30 * SECOND)
#define RENEWAL_AFTER_LOSS SECOND
#define POLL_FIRST (100 * MS)
#define POLL_LAST (3 * SECOND)

void stage_enter(struct core *core, struct assignment *assignment, enum stage stage)
{
	static const char *const names[] = { "none",	  "named",     "lost", "present",
					     "unopposed", "cleared",   "lent", "to-compare",
					     "to-defend", "to-publish" };
	const struct membership_key *key = &assignment->member->key;
	char text[160];

	if (core->settings.logs_transitions) {
		snprintf(text, sizeof(text), "%s: %.46s: its job's stage: %s -> %s",
			 key->interface->link.name, gid_format(&key->mgid).text,
			 names[assignment->stage], names[stage]);
		core->actions->note(core->context, NOTE_TRANSITION, text);
	}
	assignment->stage = (uint8_t)stage;
	assignment->claims_mgid = stage >= STAGE_LOST;
	if (assignment->query && assignment->query->purpose != JOB_WITHDRAW)
		assignment->query->is_outdated = true;
	core->moves++;
}

void stage_lend(struct core *core, struct assignment *assignment)
{
	if (!gid_equal(&assignment->mgid, &assignment->record.mgid))
		assignment->member->is_written = false;
	assignment->mgid = assignment->record.mgid;
	assignment->due_at = 0;
	stage_enter(core, assignment, STAGE_LENT);
	member_change(core, assignment->member, EVENT_LENT);
	member_write(core, assignment->member);
}

/*
 * After a loss renewals come early, and then ever later: some follower waits for the stamp to move,
 * or has yet to learn that the owner took another group.
 */
void stage_settle(struct core *core, struct assignment *assignment)
{
	usec hurried = assignment->hurried_renewal;

	stage_enter(core, assignment, STAGE_LENT);
	assignment->due_at = core->now + (hurried ? core_jitter(core, hurried) : RENEWAL);
	assignment->hurried_renewal = 2 * hurried < RENEWAL ? 2 * hurried : 0;
	assignment->poll_delay = assignment->failures = 0;
	assignment->is_wary = false;
	assignment->is_in_use = true;
	member_change(core, assignment->member, EVENT_CONFIRMED);
}

void stage_give_up(struct core *core, struct assignment *assignment)
{
	struct membership *member = assignment->member;
	bool had_mgid = assignment->claims_mgid;

	stage_enter(core, assignment, STAGE_NONE);
	assignment->is_in_use = false;
	assignment->hurried_renewal = assignment->due_at = 0;
	if (!had_mgid)
		return;
	member->history.wanted_mlid = 0;
	member_change(core, member, EVENT_DISOWNED);
	member_store(core, member);
}

void stage_distrust(struct core *core, struct assignment *assignment)
{
	stage_give_up(core, assignment);
	assignment->is_wary = !assignment->is_owner;
	assignment->first_stamp = assignment->poll_delay = 0;
}

bool stage_can_regain(const struct core *core, const struct assignment *assignment)
{
	return assignment->is_in_use && assignment->member->holds &&
	       !mgid_is_link_assigned(&assignment->mgid) && core->settings.mlid_mode != MLID_OFF;
}

void stage_lose(struct core *core, struct assignment *assignment)
{
	if (!stage_can_regain(core, assignment)) {
		stage_distrust(core, assignment);
		return;
	}
	stage_enter(core, assignment, STAGE_LOST);
	assignment->hurried_renewal = RENEWAL_AFTER_LOSS;
	assignment->poll_delay = assignment->due_at = 0;
	member_change(core, assignment->member, EVENT_DISOWNED);
}

void stage_wait(struct core *core, struct assignment *assignment, const struct verdict *verdict)
{
	assignment->poll_delay = clamp(assignment->poll_delay * 3 / 2, POLL_FIRST,
				       assignment->is_owner ? RENEWAL : POLL_LAST);
	assignment->due_at = core->now + core_jitter(core, assignment->poll_delay);
	member_set_verdict(assignment->member, verdict);
}
