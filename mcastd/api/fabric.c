/* Fabric: the groups that the SA shows to a port. */
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/rights.h"
#include "mcastd/core/diagnosis.h"
#include "mcastd/core/holds/choice.h"
#include "mcastd/core/sa/table.h"
#include "mcastd/core/topology.h"
#include "mcastd/edge/host.h"

#define PATIENCE (8 * SECOND)

/* A reader that stalls must not keep an old table in memory for good. */
#define TABLES_KEPT_MAX 16

struct survey {
	uint32_t port_id;
	usec asked_at;
	struct sa_table *table;
	size_t next;
};

static unsigned tables_kept;

static enum table_status fetch(struct call *call)
{
	const struct survey *survey = call->state;
	struct core *core = &call->daemon->core;
	struct port *port = port_find(core, survey->port_id);
	uint32_t before = core->last_query;
	enum table_status status = port ? table_fetch(core, port, survey->asked_at) : TABLE_FAILED;

	if (core->last_query != before)
		call->daemon->wake_at = core->now; /* so that the request goes out */
	return status;
}

static bool has_table(struct call *call)
{
	const struct survey *survey = call->state;

	return survey->table || fetch(call) != TABLE_PENDING;
}

static void add_record(struct call *call, const struct group_record *record)
{
	struct mgid_meaning meaning = mgid_decode(&record->mgid);
	json_t *json = json_pack(
		"{s:s, s:s, s:s?, s:s?, s:o, s:o, s:o, s:i, s:f, s:i}", "mgid",
		gid_format(&record->mgid).text, "kind", meaning.kind, "group",
		meaning.has_address ? address_format(&meaning.address).text : NULL, "space",
		meaning.pkey ? space_name(meaning.space) : NULL, "mlid",
		json_sprintf("0x%04x", record->mlid), "pkey", json_sprintf("0x%04x", record->pkey),
		"qkey", json_sprintf("0x%08x", record->qkey), "mtu", mtu_bytes(record->mtu), "rate",
		rate_gbps(record->rate), "sl", record->sl);

	buffer_add_json(call_item(call), json);
	json_decref(json);
}

static bool take_table(struct call *call)
{
	struct survey *survey = call->state;
	const struct port *port = port_find(&call->daemon->core, survey->port_id);

	if (!port)
		return call_fail(call, "port-down", "the adapter has gone");
	if (fetch(call) != TABLE_READY)
		return call_fail(call, "sa-timeout", "%s", diagnose_silence(&port->facts).detail);
	if (tables_kept >= TABLES_KEPT_MAX && !call->caller->is_privileged)
		return call_fail(call, "too-many-connections",
				 "%u clients are reading the fabric's "
				 "groups already: try again",
				 tables_kept);
	tables_kept++;
	survey->table = port->table;
	survey->table->users++;
	return true;
}

static void send_records(struct call *call)
{
	struct survey *survey = call->state;

	if (!survey->table)
		take_table(call);
	if (!survey->table)
		return;
	for (int i = 0; i < ITEMS_A_STEP && survey->next < survey->table->count; i++)
		add_record(call, &survey->table->records[survey->next++]);
	if (survey->next < survey->table->count)
		call_pause(call);
	else
		call_end_list(call, NULL);
}

static void end_survey(struct call *call)
{
	struct survey *survey = call->state;

	tables_kept -= survey->table != NULL;
	table_release(survey->table);
}

void method_fabric(struct call *call)
{
	static const struct task task = { has_table, send_records, end_survey };
	struct core *core = &call->daemon->core;
	struct terms terms = { 0 };
	const struct port *port;
	struct choice choice;

	if (!parameter_terms(call, &terms) || !rights_check_survey(call))
		return;
	host_refresh(call->daemon);
	choice = choose_interface(core, &terms, NULL);
	port = choice.kind == CHOICE_FOUND ? choice.interface->port : NULL;
	if (choice.kind == CHOICE_AMBIGUOUS) {
		call_invalid(call, "ambiguous-choice", choice.why.detail);
	} else if (choice.kind != CHOICE_FOUND) {
		call_fail(call, reason_name(choice.why.reason), "%s", choice.why.detail);
	} else if (interface_is_roce(choice.interface)) {
		call_fail(call, "refused", "%s: RoCE has no SA that could list the fabric's groups",
			  choice.interface->link.name);
	} else if (!port || port->facts.state != PORT_ACTIVE) {
		call_fail(call, reason_name(choice.interface->obstacle.reason), "%s",
			  choice.interface->obstacle.detail);
	} else if (port->facts.umad_error) {
		call_fail(call, "refused",
			  "the daemon cannot ask the SA, as it cannot open umad (%s): see "
			  "'mcastctl doctor'",
			  strerror(port->facts.umad_error));
	} else {
		*(struct survey *)call_defer(call, &task, sizeof(struct survey)) =
			(struct survey){ .port_id = port->facts.id, .asked_at = core->now };
		call->deadline = core->now + PATIENCE;
	}
}
