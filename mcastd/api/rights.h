/* Whether a caller may make holds, or have the SA asked. Each check fails the call if not. */
#pragma once

#include "mcastd/api/call.h"

bool rights_check_caller(struct call *call);
bool rights_check_size(struct call *call, size_t asked);

/* For what the request has so far, of ASKED groups in all. */
bool rights_check_room(struct call *call, const struct identity *who, struct request *request,
		       size_t asked);

/* Doctor and Fabric each make the SA go through whole tables. */
bool rights_check_survey(struct call *call);
