#include "mcastctl/output.h"
#include "mcastctl/protected.h"

#include <stdio.h>
#include <time.h>

static void print_change(const json_t *group)
{
	char line[2048], safe[sizeof(line)];
	bool is_protected = *text_of(group, "protection");
	time_t now = time(NULL);
	struct tm local;

	strftime(line, sizeof(line), "%T ", localtime_r(&now, &local));
	text_append(line, sizeof(line), "%s %s %s %s", show(group, "group"),
		    show(group, "interface"), show(group, "space"),
		    show(group, is_protected ? "protection" : "state"));
	if (*text_of(group, "reason"))
		text_append(line, sizeof(line), " (%s): %s", show(group, "reason"),
			    show(group, "detail"));
	if (is_protected) {
		text_append(line, sizeof(line),
			    " mgid=%s mlid=%s carrier=%s programs=", show_mgid(group, "mgid"),
			    show(group, "mlid"), show_mgid(group, "carrier"));
		protected_append_programs(group, line, sizeof(line));
	} else if (*text_of(group, "qkey")) {
		text_append(line, sizeof(line),
			    " mgid=%s mlid=%s member=%s generation=%s holds=%zu",
			    show_mgid(group, "mgid"), show(group, "mlid"),
			    show(group, "membership"), show(group, "generation"),
			    json_array_size(json_object_get(group, "holds")));
		if (json_integer_value(json_object_get(group, "rejoins")))
			text_append(line, sizeof(line), " rejoins=%s mlid-kept=%s outage=%ss",
				    show(group, "rejoins"), show(group, "mlidKept"),
				    show(group, "lastOutage"));
		if (json_is_true(json_object_get(group, "portChanged")))
			text_append(line, sizeof(line), " new-port=%s:%s", show(group, "device"),
				    show(group, "port"));
	}
	puts(text_escape(line, safe, sizeof(safe)));
}

static int take_change(const struct mcast_group *group, void *context)
{
	const struct invocation *call = context;

	if (call->json)
		print_json(json_incref(group_as_json(group)));
	else
		print_change(group_as_json(group));
	return fflush(stdout);
}

int verb_watch(struct invocation *call)
{
	return report(call, mcast_watch_with(call->handle, &call->options, take_change, call));
}
