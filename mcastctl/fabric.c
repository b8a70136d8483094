#include "mcastctl/output.h"
#include "mcastctl/table.h"

#include <stdio.h>

static bool collect(json_t *parameters, void *groups)
{
	return !json_array_extend(groups, json_object_get(parameters, "groups"));
}

static json_t *count_kinds(const json_t *groups)
{
	json_t *kinds = json_object();
	const json_t *group;
	size_t i;

	json_array_foreach(groups, i, group) {
		const char *kind = text_of(group, "kind");

		json_object_set_new(
			kinds, kind,
			json_integer(json_integer_value(json_object_get(kinds, kind)) + 1));
	}
	return kinds;
}

static void print_groups(const json_t *groups, json_t *kinds)
{
	const char *kind, *separator = ":";
	const json_t *group;
	struct table table;
	json_t *count;
	size_t i;

	table_begin(&table, "MGID KIND GROUP SPACE MLID PKEY QKEY MTU RATE SL");
	json_array_foreach(groups, i, group)
		table_add_fields(&table, group, "mgid kind group space mlid pkey qkey mtu rate sl");
	table_end(&table);
	printf("\n%zu group%s in this port's partitions", json_array_size(groups),
	       plural(json_array_size(groups)));
	json_object_foreach(kinds, kind, count) {
		printf("%s %s %s", separator, show(kinds, kind), kind);
		separator = ",";
	}
	putchar('\n');
}

int verb_fabric(struct invocation *call)
{
	json_t *groups = json_array(), *kinds;
	int status = client_call(call->handle, "Fabric",
				 json_pack("{s:s?}", "interface", call->options.interface),
				 DAEMON_PATIENCE, collect, groups);

	kinds = count_kinds(groups);
	if (!report(call, status) && call->json)
		print_json(json_pack("{s:O, s:O}", "groups", groups, "kinds", kinds));
	else if (!status)
		print_groups(groups, kinds);
	json_decref(groups);
	json_decref(kinds);
	return status;
}
