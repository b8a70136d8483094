#include "mcastd/core/facts.h"

struct partition port_partition(const struct port_facts *port, uint16_t pkey)
{
	struct partition partition = { 0 };
	bool limited = false;

	for (size_t i = 0; i < port->pkey_count; i++) {
		bool full = port->pkeys[i] & PKEY_FULL;

		if ((port->pkeys[i] | PKEY_FULL) != (pkey | PKEY_FULL) || !(pkey & ~PKEY_FULL))
			continue;
		if (!partition.present || (full && !partition.full))
			partition.index = (uint16_t)i;
		partition.present = true;
		partition.full |= full;
		limited |= !full;
	}
	partition.both = partition.full && limited;
	return partition;
}

const char *membership_name(const struct partition *partition)
{
	if (!partition->present)
		return NULL;
	return partition->full ? "full" : "limited";
}

struct port_name port_name(const struct port_facts *port)
{
	struct port_name name = { "" };

	text_append(name.text, sizeof(name.text), "%s:%u", port->device, port->number);
	return name;
}
