#include "mcastctl/host_check.h"
#include "mcastctl/output.h"
#include "mcastctl/table.h"

#include <stdio.h>
#include <string.h>

#define USUAL_TIMEOUT 5.0

static bool counts(const struct invocation *call, const json_t *finding)
{
	return !strcmp(text_of(finding, "level"), "fault") &&
	       !(call->only_node && !strcmp(text_of(finding, "scope"), "fabric"));
}

static void print_table(const json_t *findings)
{
	bool of_node = false, of_fabric = false;
	const json_t *finding;
	struct table table;
	size_t i;

	table_begin(&table, "LEVEL SUBJECT CHECK DETAIL");
	json_array_foreach(findings, i, finding) {
		table_add_fields(&table, finding, "level subject code detail");
		if (!strcmp(text_of(finding, "level"), "fault"))
			*(strcmp(text_of(finding, "scope"), "fabric") ? &of_node : &of_fabric) =
				true;
	}
	table_end(&table);
	if (of_node || of_fabric)
		print_note("the fault lies %s", !of_node    ? "in the fabric, not in this node"
						: of_fabric ? "in this node, and in the fabric"
							    : "in this node");
}

static int print_findings(const struct invocation *call, json_t *findings)
{
	json_t *faults = json_array(), *finding;
	int status;
	size_t i;

	json_array_foreach(findings, i, finding)
		if (counts(call, finding))
			json_array_append(faults, finding);
	finding = json_array_get(faults, 0);
	status = finding ? MCAST_FAILED : MCAST_OK;
	if (call->json && finding)
		print_error(call, text_of(finding, "code"), text_of(finding, "detail"),
			    json_pack("{s:O}", "findings", call->quiet ? faults : findings));
	else if (call->json)
		print_json(json_pack("{s:O}", "findings", call->quiet ? faults : findings));
	else if (!call->quiet)
		print_table(findings);
	else
		json_array_foreach(faults, i, finding)
			printf("%s: %s: %s\n", text_of(finding, "subject"),
			       text_of(finding, "code"), text_of(finding, "detail"));
	json_decref(faults);
	return status;
}

int verb_doctor(struct invocation *call)
{
	double timeout = call->options.timeout > 0 ? call->options.timeout : USUAL_TIMEOUT;
	json_t *findings, *parameters = match_parameters(call);
	int status;

	if (!parameters)
		return MCAST_INVALID;
	json_object_set_new(parameters, "timeout", json_real(timeout));
	if (call->argument_count)
		json_object_set_new(parameters, "group", json_string(call->arguments[0]));
	status = client_call(call->handle, "Doctor", parameters, timeout + 1, NULL, NULL);
	if (!status)
		return print_findings(call, json_object_get(call->handle->last_reply, "findings"));
	if (status != MCAST_NO_DAEMON)
		return report(call, status);
	findings = host_findings(mcast_detail(call->handle));
	print_findings(call, findings);
	json_decref(findings);
	return status;
}
