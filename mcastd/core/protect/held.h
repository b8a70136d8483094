/* Protection for held groups that lack an MLID: the one that they had, or that a hold asks for. */
#pragma once

#include "mcastd/core/protect/model.h"

/* Looks at each membership that has changed. */
void held_run(struct core *core);
