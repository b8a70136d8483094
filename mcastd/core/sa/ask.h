/* A membership's own questions to the SA: see enum question. */
#pragma once

#include "mcastd/core/model.h"

void ask_send(struct core *core, struct membership *member);
