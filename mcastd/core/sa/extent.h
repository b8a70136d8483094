/* How far up the fabric's MLIDs are densely used, found with a few Gets in place of a table. */
#pragma once

#include "mcastd/core/model.h"

/* Whether port->extent.mlids is up to date. If not, that is being seen to. */
bool extent_is_known(struct core *core, struct port *port);

/* The span, from MLID_FIRST, in which an MLID is chosen on a fabric with so many groups. */
struct mlid_span {
	size_t first, end;
};

struct mlid_span extent_span(const struct settings *settings, size_t groups);
