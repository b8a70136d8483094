#include "mcastctl/output.h"

#include <stdio.h>

/* Names and labels are the daemon's own words, so nothing needs escaping. */
static void print_sample(const char *name, const json_t *sample)
{
	json_t *labels = json_object_get(sample, "labels"), *value;
	const char *label, *separator = "{";

	printf("%s%s", name, text_of(sample, "suffix"));
	json_object_foreach(labels, label, value) {
		printf("%s%s=\"%s\"", separator, label, json_string_value(value));
		separator = ",";
	}
	printf("%s %.15g\n", json_object_size(labels) ? "}" : "",
	       json_number_value(json_object_get(sample, "value")));
}

int verb_metrics(struct invocation *call)
{
	int status = report(call, ask(call, "Metrics", NULL));
	const json_t *metric, *sample;
	size_t i, j;

	if (!status && call->json)
		print_json(json_incref(call->handle->last_reply));
	if (status || call->json)
		return status;
	json_array_foreach(json_object_get(call->handle->last_reply, "metrics"), i, metric) {
		const char *name = text_of(metric, "name");

		printf("# HELP %s %s\n# TYPE %s %s\n", name, text_of(metric, "help"), name,
		       text_of(metric, "type"));
		json_array_foreach(json_object_get(metric, "samples"), j, sample)
			print_sample(name, sample);
	}
	return MCAST_OK;
}
