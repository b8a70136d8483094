#include "lib/mgid.h"
#include "mcastctl/output.h"
#include "mcastctl/table.h"

#include <endian.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define USUAL_TIMEOUT 5.0
#define CM_DEVICE "/dev/infiniband/rdma_cm"

static void add_finding(json_t *findings, const char *level, const char *subject, const char *code,
			json_t *detail)
{
	json_array_append_new(findings, json_pack("{s:s, s:s, s:s, s:o}", "level", level, "subject",
						  subject, "code", code, "detail", detail));
}

static void check_partitions(json_t *findings, struct ibv_context *verbs, uint8_t number,
			     const char *name, int table_size)
{
	for (int i = 0; i < table_size; i++) {
		__be16 entry;
		uint16_t pkey;

		if (ibv_query_pkey(verbs, number, i, &entry))
			break;
		pkey = be16toh(entry);
		if (pkey && !(pkey & PKEY_FULL) &&
		    ibv_get_pkey_index(verbs, number, htobe16(pkey | PKEY_FULL)) < 0)
			add_finding(findings, "warning", name, "limited-member",
				    json_sprintf("limited (partial) member of partition 0x%04x: it "
						 "reaches only "
						 "full members",
						 pkey | PKEY_FULL));
	}
}

static void check_port(json_t *findings, struct ibv_context *verbs, uint8_t number)
{
	struct ibv_port_attr port;
	char name[96];

	snprintf(name, sizeof(name), "%s:%u", ibv_get_device_name(verbs->device), number);
	if (ibv_query_port(verbs, number, &port) || port.state <= IBV_PORT_DOWN) {
		add_finding(findings, "warning", name, "port-down",
			    json_string("no link: check the cable and the switch port"));
	} else if (port.state < IBV_PORT_ACTIVE) {
		add_finding(findings, "fault", name, "no-sm",
			    json_string("in INIT, so no subnet manager has set it up: start one"));
	} else {
		add_finding(findings, "ok", name, "port", json_string("active"));
		check_partitions(findings, verbs, number, name, port.pkey_tbl_len);
	}
}

/* What can be seen without the daemon, and so without the SA. */
static void check_host(json_t *findings)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !*devices)
		add_finding(
			findings, "fault", "host", "no-interface",
			json_string("this host has no RDMA adapter, or its driver is not loaded"));
	else if (access(CM_DEVICE, R_OK | W_OK))
		add_finding(findings, "fault", "host", "refused",
			    json_string("cannot open " CM_DEVICE ": load the rdma_ucm module"));
	for (struct ibv_device **device = devices; device && *device; device++) {
		struct ibv_context *verbs = ibv_open_device(*device);
		struct ibv_device_attr attributes;

		if (!verbs || ibv_query_device(verbs, &attributes))
			add_finding(
				findings, "fault", ibv_get_device_name(*device), "port-down",
				json_string("the adapter cannot be opened: check /dev/infiniband"));
		else
			for (unsigned number = 1; number <= attributes.phys_port_cnt; number++)
				check_port(findings, verbs, (uint8_t)number);
		if (verbs)
			ibv_close_device(verbs);
	}
	if (devices)
		ibv_free_device_list(devices);
}

static int print_findings(const struct invocation *call, json_t *findings)
{
	const json_t *finding, *fault = NULL;
	struct table table;
	size_t i;

	json_array_foreach(findings, i, finding)
		if (!fault && !strcmp(text_of(finding, "level"), "fault"))
			fault = finding;
	if (call->json && fault) {
		print_error(call, text_of(fault, "code"), text_of(fault, "detail"),
			    json_pack("{s:O}", "findings", findings));
	} else if (call->json) {
		print_json(json_pack("{s:O}", "findings", findings));
	} else {
		table_begin(&table, "LEVEL SUBJECT CHECK DETAIL");
		json_array_foreach(findings, i, finding)
			table_add_fields(&table, finding, "level subject code detail");
		table_end(&table);
	}
	return fault ? MCAST_FAILED : MCAST_OK;
}

int verb_doctor(struct invocation *call)
{
	double timeout = call->options.timeout > 0 ? call->options.timeout : USUAL_TIMEOUT;
	int status = client_call(
		call->handle, "Doctor",
		json_pack("{s:s?, s:f}", "interface", call->options.interface, "timeout", timeout),
		timeout + 1, NULL, NULL);
	json_t *findings;

	if (!status)
		return print_findings(call, json_object_get(call->handle->last_reply, "findings"));
	if (status != MCAST_NO_DAEMON)
		return report(call, status);
	findings = json_array();
	add_finding(
		findings, "fault", "mcastd", "no-daemon",
		json_sprintf("%s; try 'systemctl start mcastd'. Without it the SA is not checked",
			     mcast_detail(call->handle)));
	check_host(findings);
	print_findings(call, findings);
	json_decref(findings);
	return status;
}
