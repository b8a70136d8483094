#include "mcastctl/groups.h"

#include "lib/address.h"
#include "mcastctl/names.h"
#include "mcastctl/output.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

struct sortable {
	json_t *group;
	const char *interface, *space;
	struct address address;
};

int groups_collect(const struct mcast_group *group, void *array)
{
	return json_array_append(array, group_as_json(group));
}

static int compare(const void *left, const void *right)
{
	const struct sortable *a = left, *b = right;
	int order = strverscmp(a->interface, b->interface);

	if (!order)
		order = strcmp(a->space, b->space);
	return order ? order : address_compare(&a->address, &b->address);
}

void groups_sort(json_t *groups)
{
	size_t count = json_array_size(groups);
	struct sortable *items = calloc(count + 1, sizeof(*items));

	if (!items)
		return;
	for (size_t i = 0; i < count; i++) {
		json_t *group = json_incref(json_array_get(groups, i));
		struct range range = { 0 };
		struct cause unused;

		range_parse(text_of(group, "group"), &range, &unused);
		items[i] = (struct sortable){ group, text_of(group, "interface"),
					      text_of(group, "space"), range.first };
	}
	qsort(items, count, sizeof(*items), compare);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(groups, i, items[i].group);
	free(items);
}

static bool has_moved(const json_t *group)
{
	return json_is_true(json_object_get(group, "portChanged"));
}

/* After a move, programs on the old port stay cut off for a time that the daemon cannot know. */
static void add_last_rejoin(struct table *table, const json_t *group)
{
	const json_t *outage = json_object_get(group, "lastOutage");

	table_add(table, has_moved(group) ? "new-port" : show(group, "mlidKept"));
	if (json_is_number(outage) && !has_moved(group))
		table_addf(table, "%.2fs", json_number_value(outage));
	else
		table_add(table, "-");
}

static void add_time_left(struct table *table, const json_t *expiry)
{
	long long left = json_integer_value(expiry) - (expiry ? time(NULL) : 0);

	if (!json_is_integer(expiry))
		table_add(table, "-");
	else if (left >= 86400)
		table_addf(table, "%lldd%lldh", left / 86400, left % 86400 / 3600);
	else if (left >= 3600)
		table_addf(table, "%lldh%lldm", left / 3600, left % 3600 / 60);
	else
		table_addf(table, "%lldm%llds", left > 0 ? left / 60 : 0, left > 0 ? left % 60 : 0);
}

static void add_row(struct table *table, const json_t *group)
{
	const char *reason = text_of(group, "reason");

	if (!table->columns)
		table_begin(
			table,
			"GROUP INTERFACE SPACE STATE MGID MLID MEMBER REJOINS KEPT OUTAGE HOLDS "
			"WHO EXPIRES PORT GEN");
	table_add_fields(table, group, "group interface space");
	if (*reason)
		table_addf(table, "%s (%s)", text_of(group, "state"), reason);
	else
		table_add_fields(table, group, "state");
	table_add_fields(table, group, "mgid mlid");
	if (json_is_true(json_object_get(group, "sendOnly")))
		table_addf(table, "%s,send-only", show(group, "membership"));
	else
		table_add_fields(table, group, "membership");
	table_add_fields(table, group, "rejoins");
	add_last_rejoin(table, group);
	table_add_fields(table, group, "holds");
	table_add(table, names_of_holds(json_object_get(group, "holds")));
	add_time_left(table, json_object_get(group, "expiresAt"));
	if (*text_of(group, "device"))
		table_addf(table, "%s:%s", show(group, "device"), show(group, "port"));
	else
		table_add(table, "-");
	table_add_fields(table, group, "generation");
}

static void add_note(struct overview *overview, const json_t *group, json_t *text)
{
	json_t *note = json_object_get(overview->notes, json_string_value(text));

	if (!overview->notes)
		overview->notes = json_object();
	if (note)
		json_integer_set(json_array_get(note, 0),
				 json_integer_value(json_array_get(note, 0)) + 1);
	else
		json_object_set_new(overview->notes, json_string_value(text),
				    json_pack("[i, s]", 1, show(group, "group")));
	json_decref(text);
}

void overview_add(struct overview *overview, const json_t *group)
{
	if (overview->has_rows && !json_is_true(json_object_get(group, "unmet")))
		add_row(&overview->table, group);
	if (*text_of(group, "reason"))
		add_note(
			overview, group,
			json_sprintf("%s: %s", text_of(group, "reason"), text_of(group, "detail")));
	else if (overview->warns_of_limited && !strcmp(text_of(group, "membership"), "limited"))
		add_note(overview, group,
			 json_sprintf("warning: %s is a limited (partial) member of partition %s, "
				      "so it reaches only full members",
				      text_of(group, "interface"), text_of(group, "pkey")));
	if (*text_of(group, "warning"))
		add_note(overview, group, json_sprintf("warning: %s", text_of(group, "warning")));
	if (overview->has_rows && has_moved(group))
		add_note(overview, group,
			 json_sprintf("moved to port %s:%s at the last re-join: programs on verbs "
				      "and rdma_cm get nothing until they attach there",
				      show(group, "device"), show(group, "port")));
	else if (overview->has_rows && *text_of(group, "previousMlid"))
		add_note(overview, group,
			 json_string("got a new MLID at the last re-join: the log has the old one, "
				     "and 'list --protected' the programs that still use it"));
}

void overview_print(struct overview *overview)
{
	const char *text;
	json_t *note;

	table_end(&overview->table);
	json_object_foreach(overview->notes, text, note) {
		json_int_t others = json_integer_value(json_array_get(note, 0)) - 1;
		const char *first = json_string_value(json_array_get(note, 1));

		if (!strcmp(first, "-"))
			first = "an assigned group";
		if (others)
			print_note("%s and %" JSON_INTEGER_FORMAT " more: %s", first, others, text);
		else
			print_note("%s: %s", first, text);
	}
	json_decref(overview->notes);
}

void groups_print(const json_t *groups, struct overview overview)
{
	const json_t *group;
	size_t i;

	json_array_foreach(groups, i, group)
		overview_add(&overview, group);
	overview_print(&overview);
}
