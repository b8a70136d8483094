/* What an assignment makes of the SA's answers. */
#pragma once

#include "mcastd/core/jobs/stage.h"

/* The reply is neither silent nor void. The caller reviews the membership. */
void assignment_answered(struct core *core, struct assignment *assignment, enum job_request request,
			 const struct sa_reply *reply);
