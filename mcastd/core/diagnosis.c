#include "mcastd/core/diagnosis.h"

#include <errno.h>

static const struct verdict nothing_wrong;

struct verdict diagnose_link(const struct link_facts *link, const struct port_facts *port)
{
	if (!link->is_up)
		return verdict_of(REASON_INTERFACE_DOWN, "%s is down: run 'ip link set %s up'",
				  link->name, link->name);
	if (!port)
		return verdict_of(REASON_PORT_DOWN,
				  "libibverbs shows no port with the address of %s: check that the "
				  "adapter's provider is installed and that /dev/infiniband can be "
				  "opened; a bond needs an active link",
				  link->name);
	if (port->state == PORT_DOWN)
		return verdict_of(REASON_PORT_DOWN,
				  "port %s:%u has no link: check the cable and the switch port",
				  port->device, port->number);
	if (port->state == PORT_INIT)
		return verdict_of(REASON_NO_SM,
				  "port %s:%u has a link but is in INIT, so no subnet manager has "
				  "set it up: start one, or check it with sminfo",
				  port->device, port->number);
	if (port->is_roce && gid_is_zero(&link->source))
		return verdict_of(REASON_INTERFACE_DOWN,
				  "%s has no IP address, which rdma_cm needs on RoCE: give it one",
				  link->name);
	if (port->pkey_error && !port_partition(port, link->mapping.pkey).present)
		return verdict_of(REASON_PORT_DOWN,
				  "the P_Key table of port %s:%u cannot be read (%s): see the "
				  "kernel's log for the adapter",
				  port->device, port->number, strerror(port->pkey_error));
	if (!port->is_roce && !port_partition(port, link->mapping.pkey).present)
		return verdict_of(REASON_NO_PKEY,
				  "P_Key 0x%04x of %s is not in the table of port %s:%u: add the "
				  "port to that partition in the SM's partitions.conf",
				  link->mapping.pkey, link->name, port->device, port->number);
	return nothing_wrong;
}

struct verdict diagnose_silence(const struct port_facts *port)
{
	if (port->send_error)
		return verdict_of(REASON_SA_TIMEOUT,
				  "no request reaches the SA, as this node cannot send through "
				  "umad on port %s:%u (%s): see the kernel's log",
				  port->device, port->number, strerror(port->send_error));
	return verdict_of(REASON_SA_TIMEOUT,
			  "the SA at LID %u does not answer port %s:%u: the subnet manager is "
			  "stopped, starting or overloaded; check it with sminfo",
			  port->sm_lid, port->device, port->number);
}

struct verdict diagnose_no_tables(void)
{
	return verdict_of(REASON_REFUSED,
			  "the SA answers this port, but not its queries for tables, "
			  "as NVIDIA's sa_enhanced_trust_model makes it");
}

static struct verdict compare_with_port(const struct group_record *record,
					const struct port_facts *port, const char *what,
					bool has_creator)
{
	if (rate_gbps(record->rate) > port->rate)
		return verdict_of(REASON_RATE_TOO_LOW,
				  "%s runs at %g Gb/s and this port at %g Gb/s (%ux): check the "
				  "cable, or %s",
				  what, rate_gbps(record->rate), port->rate, port->lanes,
				  has_creator
					  ? "have the group created with --rate partition"
					  : "lower rate= in partitions.conf and restart the SM");
	if (mtu_bytes(record->mtu) > port->mtu)
		return verdict_of(REASON_MTU_TOO_SMALL,
				  "%s has an MTU of %u and this port of %u: raise the MTU of the "
				  "port and its switch port, or %s",
				  what, mtu_bytes(record->mtu), port->mtu,
				  has_creator ? "have the group created with --mtu partition"
					      : "lower mtu= in partitions.conf and restart the SM");
	return nothing_wrong;
}

struct verdict diagnose_broadcast(const struct link_facts *link, const struct port_facts *port,
				  const struct sa_reply *reply)
{
	struct gid mgid = mgid_broadcast(&link->mapping);

	if (reply->outcome == SA_OK && reply->count)
		return compare_with_port(reply->groups, port, "the partition's broadcast group",
					 false);
	if (reply->outcome == SA_SILENT)
		return diagnose_silence(port);
	if (reply->outcome == SA_NO_RECORDS || reply->outcome == SA_OK)
		return verdict_of(REASON_NO_BROADCAST_GROUP,
				  "the SA has no broadcast group %s, which rdma_cm needs: add the "
				  "'ipoib' flag to partition 0x%04x in partitions.conf",
				  gid_format(&mgid).text, link->mapping.pkey & ~PKEY_FULL);
	return verdict_of(
		REASON_SA_TIMEOUT,
		"the SA turns down a query for the broadcast group %s with status 0x%04x: "
		"see the subnet manager's log",
		gid_format(&mgid).text, reply->status);
}

struct verdict diagnose_unready(const struct link_facts *link, const struct port_facts *port,
				bool broadcast_is_fine, int error)
{
	if (port->is_roce || (error != EADDRNOTAVAIL && error != EAGAIN))
		return verdict_of(REASON_REFUSED,
				  "rdma_cm cannot start a join on %s: %s; check that the rdma_ucm "
				  "module is loaded and that /dev/infiniband/rdma_cm can be opened",
				  link->name, strerror(error));
	if (broadcast_is_fine)
		return verdict_of(REASON_NO_BROADCAST_GROUP,
				  "the SA has the partition's broadcast group, but IPoIB has not "
				  "joined it on %s yet: it tries again within 16 s",
				  link->name);
	return verdict_of(
		REASON_NO_BROADCAST_GROUP,
		"IPoIB has not joined the broadcast group on %s. It is missing, faster or "
		"larger than the port, or the SA is silent: give the daemon access to umad "
		"to learn which",
		link->name);
}

static struct verdict differs(const char *field, unsigned of_group, unsigned of_ours)
{
	return verdict_of(
		REASON_PARAMETER_MISMATCH,
		"the group has %s %u, but rdma_cm asks for the broadcast group's, %u: make "
		"them equal in partitions.conf and restart the SM, or use another group",
		field, of_group, of_ours);
}

/* rdma_cm copies these from the broadcast group, and the SA demands that they match. */
static struct verdict compare_with_broadcast(const struct evidence *evidence)
{
	const struct group_record *group = evidence->record, *ours = evidence->broadcast;
	bool udp = evidence->space == SPACE_UDP;
	uint32_t qkey = udp ? UDP_QKEY : ours->qkey;

	if (group->qkey != qkey)
		return verdict_of(
			REASON_QKEY_MISMATCH,
			"the group has Q_Key 0x%08x, but rdma_cm asks for 0x%08x in the %s "
			"space: set Q_Key=0x%08x for it in partitions.conf and restart the "
			"SM, or use another group",
			group->qkey, qkey, space_name(evidence->space), qkey);
	if ((group->pkey | PKEY_FULL) != evidence->link->mapping.pkey)
		return verdict_of(
			REASON_PARAMETER_MISMATCH,
			"the group is in partition 0x%04x and %s in 0x%04x: join it on an "
			"interface of its own partition",
			group->pkey | PKEY_FULL, evidence->link->name,
			evidence->link->mapping.pkey);
	if (group->sl != ours->sl)
		return differs("SL", group->sl, ours->sl);
	if (group->traffic_class != ours->traffic_class)
		return differs("traffic class", group->traffic_class, ours->traffic_class);
	if (group->flow_label != ours->flow_label)
		return differs("flow label", group->flow_label, ours->flow_label);
	if (!udp && group->hop_limit != ours->hop_limit)
		return differs("hop limit", group->hop_limit, ours->hop_limit);
	if (!udp && group->mtu != ours->mtu)
		return differs("MTU", mtu_bytes(group->mtu), mtu_bytes(ours->mtu));
	if (!udp && group->rate != ours->rate)
		return differs("a rate in Gb/s of", (unsigned)rate_gbps(group->rate),
			       (unsigned)rate_gbps(ours->rate));
	return nothing_wrong;
}

static struct verdict unexplained(const struct evidence *evidence)
{
	struct verdict verdict = verdict_of(REASON_REFUSED, "the join was refused");
	char *text = verdict.detail;
	const size_t size = sizeof(verdict.detail);

	if (evidence->has_set && evidence->set_outcome == SA_OK)
		text_append(text, size, " by the kernel, although the SA accepts the same request");
	else if (evidence->has_set && evidence->set_status)
		text_append(text, size, " with SA status 0x%04x", evidence->set_status);
	text_append(text, size,
		    ", for a cause that this node cannot see. Ruled out: the port, its "
		    "P_Key, the broadcast group");
	if (!evidence->asked_sa)
		text_append(text, size,
			    ". The daemon cannot ask the SA (see 'mcastctl doctor'), so "
			    "the group's record and a stopped SM are not");
	else if (evidence->record)
		text_append(text, size, ", and the group's rate, MTU, Q_Key, SL and other fields");
	else
		text_append(text, size,
			    "; the SA shows no such group in this port's partitions, so "
			    "it may exist in another, or the SA may not allow this MGID");
	text_append(text, size, ". Look for ERR 1B in the subnet manager's log");
	return verdict;
}

struct verdict diagnose_refusal(const struct evidence *evidence)
{
	struct verdict verdict = nothing_wrong;

	if (evidence->record)
		verdict = compare_with_port(evidence->record, evidence->port, "the group",
					    evidence->space == SPACE_UDP);
	if (!verdict.reason && evidence->record && evidence->broadcast)
		verdict = compare_with_broadcast(evidence);
	if (!evidence->record && evidence->broadcast && evidence->space == SPACE_IPOIB)
		verdict = compare_with_port(evidence->broadcast, evidence->port,
					    "the partition's broadcast group", false);
	if (!evidence->record && evidence->has_set && evidence->set_outcome == SA_NO_RESOURCES)
		verdict =
			verdict_of(REASON_MLIDS_EXHAUSTED,
				   "the SA has no free MLID for a new group (status 0x%04x): leave "
				   "unused groups, which 'mcastctl fabric' lists, or set "
				   "consolidate_ipv6_snm_req in OpenSM",
				   evidence->set_status);
	return verdict.reason ? verdict : unexplained(evidence);
}

struct verdict diagnose_assignment_refusal(const struct evidence *evidence)
{
	return verdict_of(
		REASON_REFUSED,
		"the SA has the job's group, but a join of it on %s was refused, and rdma_cm hides "
		"the status: look for ERR 1B in the subnet manager's log, or use a derived group",
		evidence->link->name);
}
