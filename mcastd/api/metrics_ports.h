/* The metrics that have a series for each port or partition. */
#pragma once

#include "mcastd/api/series.h"

void metrics_add_ports(json_t *metrics, const struct core *core, usec now);
