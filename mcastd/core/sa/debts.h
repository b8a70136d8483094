/* Settles many unproven debts with one query, in place of one for each. */
#pragma once

#include "mcastd/core/model.h"

void debts_run(struct core *core, struct interface *interface);
