/* An assignment's stages, and the moves between them that its answers and its membership share. */
#pragma once

#include "mcastd/core/model.h"

enum stage {
	STAGE_NONE, /* there is no MGID */
	STAGE_NAMED, /* by the job's record; the group has yet to be seen */

	/* After a loss: the SA may have given the MGID to someone else since. */
	STAGE_LOST,
	STAGE_PRESENT, /* it has the job's MLID; the job's record has yet to be read */
	STAGE_UNOPPOSED, /* that does not contradict it; other jobs' records have yet to be read */
	STAGE_CLEARED, /* it is absent, or nobody else's: a Set will create or join it */

	/* The membership has the MGID. The stages after this one are the steps of a renewal. */
	STAGE_LENT,
	STAGE_TO_COMPARE,
	STAGE_TO_DEFEND,
	STAGE_TO_PUBLISH,
};

enum job_request {
	JOB_NO_REQUEST,
	JOB_AWAIT_MLID, /* none yet: an MLID is being chosen */
	JOB_ASSIGN,
	JOB_SET,
	JOB_INSPECT, /* does the group exist? */
	JOB_CHECK, /* is this port a member? */
	JOB_LOOK_UP,
	JOB_FIND_RIVALS, /* does another job's record name our MGID? */
	JOB_PUBLISH,
	JOB_WITHDRAW,
};

void stage_enter(struct core *core, struct assignment *assignment, enum stage stage);

/* Has the membership join the MGID of the record. */
void stage_lend(struct core *core, struct assignment *assignment);

/* The renewal is complete, so users see the group as joined. */
void stage_settle(struct core *core, struct assignment *assignment);

/* The port is no member any more. The MGID is kept if it can be regained, and else given up. */
void stage_lose(struct core *core, struct assignment *assignment);
bool stage_can_regain(const struct core *core, const struct assignment *assignment);

/* Starts again with no MGID. When distrusting, a follower also doubts the job's present record. */
void stage_give_up(struct core *core, struct assignment *assignment);
void stage_distrust(struct core *core, struct assignment *assignment);

/* Shows the verdict, and asks nothing for a while. */
void stage_wait(struct core *core, struct assignment *assignment, const struct verdict *verdict);
