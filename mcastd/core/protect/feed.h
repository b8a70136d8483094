/* Lets readers walk the protected groups, and follow their changes. */
#pragma once

#include "mcastd/core/protect/model.h"

/* Frees those that have ended, once every watcher has seen that. */
void protections_bury(struct core *core);
