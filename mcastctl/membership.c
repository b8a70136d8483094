/* join, leave and list. */
#include "lib/values.h"
#include "mcastctl/groups.h"
#include "mcastctl/output.h"
#include "mcastctl/protected.h"

#include <stdio.h>
#include <string.h>

struct joining {
	struct overview overview;
	json_t *groups; /* only for --json: the table is made while the daemon is still joining */
	bool has_unmet, has_ipoib;
	unsigned mlid; /* of the last group */
};

static int take_joined(const struct mcast_group *group, void *context)
{
	struct joining *joining = context;
	json_t *json = group_as_json(group);

	joining->has_unmet |= json_is_true(json_object_get(json, "unmet"));
	joining->has_ipoib |= !strcmp(text_of(json, "space"), "ipoib");
	joining->mlid = group->mlid;
	overview_add(&joining->overview, json);
	if (joining->groups)
		json_array_append(joining->groups, json);
	return 0;
}

int verb_join(struct invocation *call)
{
	struct joining joining = {
		.overview = { .has_rows = !call->json, .warns_of_limited = true },
		.groups = call->json ? json_array() : NULL,
	};
	int status =
		mcast_join(call->handle, call->arguments, &call->options, take_joined, &joining);

	overview_print(&joining.overview);
	if (status && (status != MCAST_FAILED || !joining.has_unmet))
		report(call, status);
	else if (status && call->json)
		print_error(call, mcast_reason(call->handle), mcast_detail(call->handle),
			    json_pack("{s:O}", "groups", joining.groups));
	else if (call->json)
		print_json(json_pack("{s:O}", "groups", joining.groups));
	if (joining.has_ipoib && !space_is_both(call->options.space) &&
	    (call->options.rate || call->options.mtu))
		print_note("--rate and --mtu apply only with --space rdma: the group of IP sockets "
			   "has its partition's");
	if (call->options.mlid && joining.mlid && joining.mlid != call->options.mlid)
		print_note(
			"the group has MLID 0x%04x, so a carrier is to keep this port on 0x%04x: "
			"see 'mcastctl list --protected'",
			joining.mlid, call->options.mlid);
	json_decref(joining.groups);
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
			groups_print(remaining, (struct overview){ .has_rows = true });
		}
	}
	json_decref(remaining);
	return status;
}

static bool is_narrowed(const struct invocation *call)
{
	const struct mcast_options *options = &call->options;

	return call->argument_count || options->interface || options->pkey || options->space ||
	       options->state || options->job;
}

int verb_list(struct invocation *call)
{
	bool is_protected = call->options.flags & MCAST_PROTECTED;
	json_t *groups = json_array();
	int status =
		mcast_list(call->handle, call->arguments, &call->options, groups_collect, groups);

	if (!report(call, status)) {
		groups_sort(groups);
		if (call->json)
			print_json(json_pack("{s:O}", "groups", groups));
		else if (!json_array_size(groups))
			printf("No %sgroup is %s.\n", is_narrowed(call) ? "such " : "",
			       is_protected ? "protected" : "held");
		else if (is_protected)
			protected_print(groups);
		else
			groups_print(groups, (struct overview){ .has_rows = true });
	}
	json_decref(groups);
	return status;
}
