#include "mcastctl/output.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An interface's name can have either. */
static void print_label(const char *value, FILE *out)
{
	for (; value && *value; value++)
		fprintf(out, "%s%c", strchr("\"\\", *value) ? "\\" : "", *value);
}

static void print_sample(const char *name, const json_t *sample, FILE *out)
{
	json_t *labels = json_object_get(sample, "labels"), *value;
	const char *label, *separator = "{";

	fprintf(out, "%s%s", name, text_of(sample, "suffix"));
	json_object_foreach(labels, label, value) {
		fprintf(out, "%s%s=\"", separator, label);
		print_label(json_string_value(value), out);
		fputc('"', out);
		separator = ",";
	}
	fprintf(out, "%s %.15g\n", json_object_size(labels) ? "}" : "",
		json_number_value(json_object_get(sample, "value")));
}

static void print_metrics(const json_t *reply, FILE *out)
{
	const json_t *metric, *sample;
	size_t i, j;

	json_array_foreach(json_object_get(reply, "metrics"), i, metric) {
		const char *name = text_of(metric, "name");

		fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, text_of(metric, "help"), name,
			text_of(metric, "type"));
		json_array_foreach(json_object_get(metric, "samples"), j, sample)
			print_sample(name, sample, out);
	}
}

/* REPLY is NULL without a daemon: the collector must not go on serving the last figures. */
static bool replace_file(const char *path, const json_t *reply, struct cause *cause)
{
	char draft[PATH_MAX + 16];
	bool is_written;
	FILE *out;
	int fd;

	snprintf(draft, sizeof(draft), "%s.XXXXXX", path);
	fd = mkstemp(draft);
	out = fd < 0 ? NULL : fdopen(fd, "w");
	if (!out)
		return fail(cause, "cannot write %s: %m", path);
	fprintf(out,
		"# HELP mcastd_up Whether the daemon answered.\n# TYPE mcastd_up gauge\nmcastd_up "
		"%d\n",
		reply != NULL);
	print_metrics(reply, out);
	is_written = !fchmod(fd, 0644) && !fflush(out) && !ferror(out) && !rename(draft, path);
	if (!is_written) {
		fail(cause, "cannot write %s: %m", path);
		unlink(draft);
	}
	fclose(out);
	return is_written;
}

int verb_metrics(struct invocation *call)
{
	int status = report(call, ask(call, "Metrics", NULL));
	json_t *reply = status ? NULL : call->handle->last_reply;
	struct cause cause;

	if (call->output_path && !replace_file(call->output_path, reply, &cause)) {
		print_error(call, "system", cause.text, NULL);
		return MCAST_FAILED;
	}
	if (reply && call->json)
		print_json(json_incref(reply));
	else if (!call->output_path)
		print_metrics(reply, stdout);
	return status;
}
