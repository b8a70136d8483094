/* Requests to the SA about one group, other than the Set that claims its MLID. */
#pragma once

#include "mcastd/core/model.h"

void errand_send(struct core *core, struct membership *member);
