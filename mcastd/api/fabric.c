/* Fabric: the groups that the SA shows to a port. */
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/rights.h"
#include "mcastd/edge/host.h"

#define PATIENCE (8 * SECOND)

/* A reader that stalls must not keep an old table in memory for good. */
#define TABLES_KEPT_MAX 16

struct reading {
	uint32_t port_id;
	usec asked_at;
	struct sa_table *table;
	size_t next;
};

static unsigned tables_kept;

static enum table_status fetch(struct call *call)
{
	const struct reading *reading = call->state;
	enum table_status status =
		core_fetch_table(call->core, reading->port_id, reading->asked_at);

	if (core_has_asked(call->core))
		loop_wake_at(call->service->loop,
			     call_now(call)); /* so that the request goes out */
	return status;
}

static bool has_table(struct call *call)
{
	const struct reading *reading = call->state;

	return reading->table || fetch(call) != TABLE_PENDING;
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

	json_out_tree(call_item(call), NULL, json);
}

static bool take_table(struct call *call)
{
	struct reading *reading = call->state;
	const struct port_facts *port = core_next_port(call->core, NULL);

	while (port && port->id != reading->port_id)
		port = core_next_port(call->core, port);
	if (!port)
		return call_fail(call, "port-down", "the adapter has gone");
	if (fetch(call) != TABLE_READY &&
	    port_traits(call->core, port->id).answers_tables == ANSWER_NO)
		return call_fail(call, "refused", "%s", diagnose_no_tables().detail);
	if (fetch(call) != TABLE_READY)
		return call_fail(call, "sa-timeout", "%s", diagnose_silence(port).detail);
	if (tables_kept >= TABLES_KEPT_MAX && !call->caller->is_privileged)
		return call_fail(call, "too-many-connections",
				 "%u clients are reading the fabric's "
				 "groups already: try again",
				 tables_kept);
	tables_kept++;
	reading->table = core_take_table(call->core, port->id);
	return true;
}

static void send_records(struct call *call)
{
	struct reading *reading = call->state;

	if (!reading->table)
		take_table(call);
	if (!reading->table)
		return;
	for (int i = 0; i < ITEMS_A_STEP && reading->next < reading->table->count; i++)
		add_record(call, &reading->table->records[reading->next++]);
	if (reading->next < reading->table->count)
		call_pause(call);
	else
		call_end_list(call, NULL);
}

static void end_reading(struct call *call)
{
	struct reading *reading = call->state;

	tables_kept -= reading->table != NULL;
	table_release(reading->table);
}

void method_fabric(struct call *call)
{
	static const struct task task = { has_table, send_records, end_reading };
	struct terms terms = { 0 };
	struct interface_view view = { 0 };
	struct choice choice;

	if (!parameter_terms(call, &terms) || !rights_check_survey(call))
		return;
	host_refresh(call->service->setup->host);
	choice = core_choose(call->core, &terms);
	if (choice.kind == CHOICE_FOUND)
		view = interface_view(choice.interface);
	if (choice.kind == CHOICE_AMBIGUOUS) {
		call_invalid(call, "ambiguous-choice", choice.why.detail);
	} else if (choice.kind != CHOICE_FOUND) {
		call_fail(call, reason_name(choice.why.reason), "%s", choice.why.detail);
	} else if (link_is_roce(view.link)) {
		call_fail(call, "refused", "%s: RoCE has no SA that could list the fabric's groups",
			  view.link->name);
	} else if (!view.port || view.port->state != PORT_ACTIVE) {
		call_fail(call, reason_name(view.obstacle->reason), "%s", view.obstacle->detail);
	} else if (view.port->umad_error) {
		call_fail(call, "refused",
			  "the daemon cannot ask the SA, as it cannot open umad (%s): see "
			  "'mcastctl doctor'",
			  strerror(view.port->umad_error));
	} else {
		*(struct reading *)call_defer(call, &task, sizeof(struct reading)) =
			(struct reading){ .port_id = view.port->id, .asked_at = call_now(call) };
		call->deadline = call_now(call) + PATIENCE;
	}
}
