/* join, leave and list. */
#include "mcastctl/groups.h"
#include "mcastctl/output.h"

#include <stdio.h>
#include <string.h>

static void print_groups(const struct invocation *call, json_t *groups)
{
	if (call->json)
		print_json(json_pack("{s:O}", "groups", groups));
	else if (json_array_size(groups))
		groups_print_table(groups);
}

static void print_partial_join(const struct invocation *call, json_t *groups)
{
	json_t *joined = json_array(), *group;
	size_t i;

	json_array_foreach(groups, i, group)
		if (!json_is_true(json_object_get(group, "unmet")))
			json_array_append(joined, group);
	if (call->json) {
		print_error(call, mcast_reason(call->handle), mcast_detail(call->handle),
			    json_pack("{s:O}", "groups", groups));
	} else {
		print_groups(call, joined);
		groups_print_notes(groups, true);
	}
	json_decref(joined);
}

int verb_join(struct invocation *call)
{
	json_t *groups = json_array();
	int status =
		mcast_join(call->handle, call->arguments, &call->options, groups_collect, groups);

	if (status == MCAST_FAILED && json_array_size(groups)) {
		print_partial_join(call, groups);
	} else if (!report(call, status)) {
		print_groups(call, groups);
		groups_print_notes(groups, true);
		if ((call->options.rate || call->options.mtu) &&
		    !strcmp(text_of(json_array_get(groups, 0), "space"), "ipoib"))
			print_note("--rate and --mtu apply only to the udp space: an ipoib group "
				   "has its partition's");
	}
	json_decref(groups);
	return status;
}

int verb_leave(struct invocation *call)
{
	json_t *remaining = json_array();
	int status = mcast_leave(call->handle, call->arguments, &call->options, groups_collect,
				 remaining);
	size_t dropped =
		(size_t)json_integer_value(json_object_get(call->handle->last_reply, "dropped"));
	size_t count = json_array_size(remaining);

	groups_sort(remaining);
	if (status) {
		report(call, status);
	} else if (call->json) {
		print_json(json_pack("{s:I, s:O}", "dropped", (json_int_t)dropped, "groups",
				     remaining));
	} else {
		if (dropped)
			printf("Dropped %zu hold%s.\n", dropped, plural(dropped));
		else
			printf("You held no such group.\n");
		if (count) {
			printf("Other holds remain on %zu group%s:\n", count, plural(count));
			groups_print_table(remaining);
		}
	}
	json_decref(remaining);
	return status;
}

static bool is_narrowed(const struct invocation *call)
{
	const struct mcast_options *options = &call->options;

	return call->argument_count || options->interface || options->pkey || options->space;
}

int verb_list(struct invocation *call)
{
	json_t *groups = json_array();
	int status =
		mcast_list(call->handle, call->arguments, &call->options, groups_collect, groups);

	if (!report(call, status)) {
		groups_sort(groups);
		print_groups(call, groups);
		if (!call->json && !json_array_size(groups))
			printf("No %sgroup is held.\n", is_narrowed(call) ? "such " : "");
		if (!call->json)
			groups_print_notes(groups, false);
	}
	json_decref(groups);
	return status;
}
