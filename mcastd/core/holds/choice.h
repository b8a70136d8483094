/* Which interface a hold means. */
#pragma once

#include "mcastd/core/model.h"

/* CURRENT, which may be NULL, stays the choice when a second candidate appears. */
struct choice choose_interface(const struct core *core, const struct terms *terms,
			       const struct interface *current);
