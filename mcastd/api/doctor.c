/* Doctor: asks the SA about each interface, within a deadline, and then has it judged. */
#include "mcastd/api/checkup.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/rights.h"
#include "mcastd/core/diagnosis.h"
#include "mcastd/core/holds/choice.h"
#include "mcastd/core/sa/query.h"
#include "mcastd/core/sa/table.h"
#include "mcastd/core/topology.h"
#include "mcastd/edge/cm.h"
#include "mcastd/edge/host.h"

#define USUAL_TIMEOUT (5 * SECOND)

struct patient {
	struct interface *interface;
	struct query *broadcast_query, *switch_query;
	struct sa_answers answers;
};

struct examination {
	struct terms terms;
	usec began_at;
	size_t count;
	struct patient patients[];
};

static void take_broadcast(struct core *core, const struct query *query,
			   const struct sa_reply *reply)
{
	struct patient *patient = query->subject;

	(void)core;
	patient->broadcast_query = NULL;
	if (reply->outcome >= SA_SILENT)
		return;
	patient->answers.broadcast_verdict =
		diagnose_broadcast(&patient->interface->link, &query->port->facts, reply);
	if (reply_group(reply))
		patient->answers.broadcast = *reply_group(reply);
}

static void take_switches(struct core *core, const struct query *query,
			  const struct sa_reply *reply)
{
	struct patient *patient = query->subject;

	(void)core;
	patient->switch_query = NULL;
	patient->answers.mlid_capacity = reply->mlid_capacity;
}

static void ask(struct core *core, struct patient *patient, bool is_first_of_port)
{
	struct interface *interface = patient->interface;
	struct sa_request broadcast = { .operation = SA_GET_GROUP,
					.group.mgid = mgid_broadcast(&interface->link.mapping) };

	if (!interface->port)
		return;
	patient->answers.broadcast_verdict = diagnose_silence(&interface->port->facts);
	if (interface->obstacle.reason || !port_can_ask(interface->port))
		return;
	patient->broadcast_query = query_start(core, interface->port, QUERY_SINGLE, &broadcast,
					       take_broadcast, patient);
	table_fetch(core, interface->port, core->now);
	if (is_first_of_port)
		patient->switch_query =
			query_start(core, interface->port, QUERY_TABLE,
				    &(struct sa_request){ .operation = SA_LIST_SWITCHES },
				    take_switches, patient);
}

static bool has_answers(struct call *call)
{
	const struct examination *examination = call->state;

	for (size_t i = 0; i < examination->count; i++) {
		const struct patient *patient = &examination->patients[i];
		const struct port *port = patient->interface->port;

		if (patient->broadcast_query || patient->switch_query ||
		    (port && port->table_query))
			return false;
	}
	return true;
}

/* A spare interface is no fault of the node. Configured groups that need it are judged apart. */
static bool is_needed(const struct examination *examination, const struct core *core,
		      const struct interface *interface)
{
	return examination->count == 1 || !strcmp(interface->link.name, core->settings.interface);
}

static bool judge_patient(struct call *call, struct patient *patient, json_t *findings)
{
	const struct examination *examination = call->state;
	struct core *core = &call->daemon->core;
	const struct port *port = patient->interface->port;

	for (size_t i = 0; i < examination->count; i++)
		if (examination->patients[i].interface->port == port &&
		    !patient->answers.mlid_capacity)
			patient->answers.mlid_capacity =
				examination->patients[i].answers.mlid_capacity;
	if (port && port->table && port->table->asked_at + SECOND >= examination->began_at)
		patient->answers.table = port->table;
	if (port && !patient->interface->obstacle.reason)
		patient->answers.probe_error = cm_probe(call->daemon, patient->interface);
	return checkup_interface(findings, core, patient->interface, &patient->answers,
				 is_needed(examination, core, patient->interface) ? LEVEL_FAULT
										  : LEVEL_WARNING);
}

static void judge(struct call *call)
{
	struct examination *examination = call->state;
	const struct core *core = &call->daemon->core;
	struct choice usual = choose_interface(core, &examination->terms, NULL);
	json_t *findings = json_array();
	bool any_serves = false;

	for (size_t i = 0; i < examination->count; i++)
		if (!examination->patients[i].interface->retired)
			any_serves |= judge_patient(call, &examination->patients[i], findings);
	if (usual.kind == CHOICE_MISSING && (*usual.name || !examination->count))
		finding_add(findings, LEVEL_FAULT, "host", "no-interface", "%s", usual.why.detail);
	else if (!any_serves && examination->count > 1)
		finding_add(findings, LEVEL_FAULT, "host", "no-interface",
			    "no interface can join groups");
	checkup_groups(findings, core, examination->terms.interface);
	call_reply(call, json_pack("{s:o}", "findings", findings));
}

static void end_examination(struct call *call)
{
	struct examination *examination = call->state;

	for (size_t i = 0; i < examination->count; i++) {
		query_cancel(examination->patients[i].broadcast_query);
		query_cancel(examination->patients[i].switch_query);
		examination->patients[i].interface->users--;
	}
}

static bool is_examined(const struct interface *interface, const struct terms *terms)
{
	return interface_is_live(interface) &&
	       (*terms->interface ? !strcmp(terms->interface, interface->link.name)
				  : !interface->link.is_enslaved);
}

void method_doctor(struct call *call)
{
	static const struct task task = { has_answers, judge, end_examination };
	struct core *core = &call->daemon->core;
	struct examination *examination;
	struct terms terms = { 0 };
	struct interface *interface;
	size_t count = 0;

	if (!parameter_terms(call, &terms) || !parameter_deadline(call, USUAL_TIMEOUT) ||
	    !rights_check_survey(call))
		return;
	host_refresh(call->daemon);
	TAILQ_FOREACH(interface, &core->interfaces, entry)
		count += is_examined(interface, &terms);
	examination =
		call_defer(call, &task, sizeof(*examination) + count * sizeof(struct patient));
	examination->terms = terms;
	examination->began_at = core->now;
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct patient *patient = &examination->patients[examination->count];
		bool is_first_of_port = true;

		if (!is_examined(interface, &terms))
			continue;
		for (const struct patient *other = examination->patients; other < patient; other++)
			is_first_of_port &=
				other->interface->port != interface->port || !other->switch_query;
		examination->count++;
		patient->interface = interface;
		interface->users++;
		ask(core, patient, is_first_of_port);
	}
}
