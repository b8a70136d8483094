/* The pieces of the answer to Metrics. */
#pragma once

#include "mcastd/core/core.h"

#include <jansson.h>

/* Returns the array for its samples. */
json_t *add_metric(json_t *metrics, const char *name, const char *type, const char *help);

/* Takes LABELS over, which may be NULL. */
void add_sample(json_t *samples, const char *suffix, json_t *labels, double value);

static inline double seconds(usec span)
{
	return (double)span / (double)SECOND;
}
