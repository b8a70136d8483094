#include "mcastd/api/series.h"

json_t *add_metric(json_t *metrics, const char *name, const char *type, const char *help)
{
	json_t *samples = json_array();

	json_array_append_new(metrics, json_pack("{s:s+, s:s, s:s, s:o}", "name", "mcastd_", name,
						 "type", type, "help", help, "samples", samples));
	return samples;
}

void add_sample(json_t *samples, const char *suffix, json_t *labels, double value)
{
	json_array_append_new(samples, json_pack("{s:s, s:o, s:f}", "suffix", suffix, "labels",
						 labels ? labels : json_object(), "value", value));
}
