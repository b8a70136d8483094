/* Ports: each port with its partitions and their interfaces. */
#include "mcastd/api/methods.h"
#include "mcastd/core/topology.h"
#include "mcastd/edge/host.h"

static json_t *interfaces_json(const struct core *core, const struct port *port, uint16_t pkey)
{
	json_t *names = json_array();
	const struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (interface_is_live(interface) && interface->port == port &&
		    interface->link.mapping.pkey == pkey)
			json_array_append_new(names, json_string(interface->link.name));
	return names;
}

static json_t *partition_json(const struct core *core, const struct port *port, uint16_t pkey,
			      struct partition partition)
{
	return json_pack("{s:o, s:i, s:s, s:b, s:o}", "pkey", json_sprintf("0x%04x", pkey), "index",
			 partition.index, "membership", partition.full ? "full" : "limited", "both",
			 partition.both, "interfaces", interfaces_json(core, port, pkey));
}

static json_t *port_json(const struct core *core, const struct port *port)
{
	static const char *const states[] = {
		[PORT_DOWN] = "down", [PORT_INIT] = "init", [PORT_ACTIVE] = "active"
	};
	const struct port_facts *facts = &port->facts;
	bool has_lids = !facts->is_roce && facts->state == PORT_ACTIVE;
	json_t *partitions = json_array();

	for (size_t i = 0; i < facts->pkey_count; i++) {
		struct partition partition = port_partition(facts, facts->pkeys[i]);

		if (partition.present && partition.index == i)
			json_array_append_new(
				partitions,
				partition_json(core, port, facts->pkeys[i] | PKEY_FULL, partition));
	}
	if (facts->is_roce)
		json_array_append_new(partitions,
				      partition_json(core, port, PKEY_DEFAULT,
						     (struct partition){ .full = true }));
	return json_pack("{s:s, s:i, s:s, s:s, s:s, s:o?, s:o?, s:f, s:i, s:i, s:b, s:o}", "device",
			 facts->device, "port", facts->number, "linkLayer",
			 facts->is_roce ? "roce" : "infiniband", "state", states[facts->state],
			 "gid", gid_format(&facts->gid).text, "lid",
			 has_lids ? json_integer(facts->lid) : NULL, "smLid",
			 has_lids ? json_integer(facts->sm_lid) : NULL, "rate", facts->rate,
			 "lanes", facts->lanes, "mtu", facts->mtu, "umad",
			 !facts->is_roce && !facts->umad_error, "partitions", partitions);
}

void method_ports(struct call *call)
{
	json_t *ports = json_array();
	const struct port *port;

	host_refresh(call->daemon);
	TAILQ_FOREACH(port, &call->daemon->core.ports, entry)
		json_array_append_new(ports, port_json(&call->daemon->core, port));
	call_reply(call, json_pack("{s:o}", "ports", ports));
}
