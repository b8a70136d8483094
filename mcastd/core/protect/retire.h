/*
 * A new SM may assign a lost link-local MGID again, which corrupts the kernel of a port that still
 * has it. OpenSM counts upward, so making and deleting groups until it has passed ends the danger.
 */
#pragma once

#include "mcastd/core/protect/model.h"

void retire_run(struct core *core, struct port *port);
