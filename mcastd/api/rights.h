/* Whether a caller may make holds. Each check fails the call if not. */
#pragma once

#include "mcastd/api/request.h"

bool rights_check_caller(struct call *call);
bool rights_check_room(struct call *call, const struct request *request);
