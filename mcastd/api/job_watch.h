/* Watch for one job: its groups by their index, as that job sees them. */
#pragma once

#include "mcastd/api/call.h"

void job_watch(struct call *call);

/* Fills in the holder's firm holds by their index, and returns how many places that takes. */
size_t job_index_holds(const struct holder *holder, const struct hold *holds[JOB_GROUPS_MAX]);
