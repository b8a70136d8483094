#include "mcastctl/output.h"
#include "mcastctl/protected.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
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
	if (*text_of(group, "job"))
		text_append(line, sizeof(line), " index=%s job=%s", show(group, "index"),
			    text_of(group, "job"));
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

/* A daemon that is not there at the start is an error; one that goes later is waited for. */
static int follow(struct invocation *call, struct mcast_watcher *watcher)
{
	struct pollfd source = { mcast_watcher_fd(watcher), POLLIN, 0 };
	int status = mcast_watcher_read(watcher, take_change, call);
	bool is_away = false;

	while ((!status || is_away) && !ferror(stdout)) {
		bool was_away = is_away;

		poll(&source, 1, -1);
		status = mcast_watcher_read(watcher, take_change, call);
		is_away = status == MCAST_NO_DAEMON;
		if (is_away && !was_away)
			print_note("%s; waiting for it", mcast_detail(call->handle));
	}
	return status;
}

int verb_watch(struct invocation *call)
{
	struct mcast_watcher *watcher;
	int status;

	if (!call->options.job)
		return report(call,
			      mcast_watch_with(call->handle, &call->options, take_change, call));
	watcher = mcast_watcher_new(call->handle, NULL, &call->options);
	if (watcher)
		status = follow(call, watcher);
	else
		status =
			strcmp(mcast_reason(call->handle), "system") ? MCAST_INVALID : MCAST_FAILED;
	mcast_watcher_free(watcher);
	return report(call, status);
}
