/* After a loss: puts the port back on each protected MLID's tree, and takes it off at the end. */
#pragma once

#include "mcastd/core/protect/model.h"

void revive_begin(struct core *core, struct protection *protection);

/* For one that an earlier run had brought back. */
void revive_resume(struct core *core, struct protection *protection);
void revive_end(struct core *core, struct protection *protection);
void revive_run(struct core *core, struct port *port);

/* Whether some group has yet to be tried, or is being tried. */
bool revive_is_busy(const struct core *core, const struct port *port);
