#include "mcastd/api/checkup.h"

static void check_partition(json_t *findings, const struct interface_view *interface)
{
	const char *name = interface->link->name;
	uint16_t pkey = interface->link->mapping.pkey;

	if (interface->partition.full)
		finding_add(findings, LEVEL_OK, name, "partition",
			    "full member of partition 0x%04x", pkey);
	else
		finding_add(findings, LEVEL_WARNING, name, "limited-member",
			    "limited (partial) member of partition 0x%04x: it reaches only full "
			    "members",
			    pkey);
	if (interface->partition.both)
		finding_add(findings, LEVEL_WARNING, name, "both-pkey-forms",
			    "the port's table has both 0x%04x and 0x%04x: rdma_cm uses the full "
			    "one, at "
			    "index %u, and a program that picks the other is a limited member",
			    pkey, pkey & ~PKEY_FULL, interface->partition.index);
}

/* Of the interface's joined groups: the first with the property, and their number. */
struct sample {
	const struct membership *first;
	struct member_view view;
	size_t count;
};

static void count_if(struct sample *sample, const struct membership *member, bool has_property)
{
	if (has_property && !sample->count++) {
		sample->first = member;
		sample->view = member_view(member);
	}
}

static enum holder_kind kind_of_holder(const struct hold *hold)
{
	return holder_view(hold_view(hold).holder).identity->kind;
}

static void check_joined(json_t *findings, const struct core *core,
			 const struct interface_view *interface)
{
	struct sample slow = { 0 }, moved = { 0 }, controlled = { 0 };
	const char *name = interface->link->name;

	FOR_EACH_IN_CORE(membership, member, core) {
		struct member_view view = member_view(member);
		double rate = rate_gbps(view.attachment.rate);

		if (interface_view(view.interface).link != interface->link ||
		    view.status.state != STATE_JOINED ||
		    kind_of_holder(view.first_hold) == HOLDER_PROBES)
			continue;
		count_if(&slow, member, rate > 0 && rate < interface->port->rate);
		count_if(&moved, member, view.rejoins && !view.mlid_kept && !view.is_perishable);
		count_if(&controlled, member, view.attachment.qkey & QKEY_CONTROLLED);
	}
	if (slow.count)
		finding_add(findings, LEVEL_WARNING, name, "slow-group",
			    "%s runs at %g Gb/s and the port at %g Gb/s, and adapters hold senders "
			    "to the "
			    "group's rate (%zu such group%s): raise rate= in partitions.conf if "
			    "every port allows",
			    gid_format(&slow.view.mgid).text, rate_gbps(slow.view.attachment.rate),
			    interface->port->rate, slow.count, plural(slow.count));
	if (moved.count && core_settings(core)->mlid_mode != MLID_OFF &&
	    port_traits(core, interface->port->id).grants_mlid != ANSWER_NO)
		finding_add(findings, LEVEL_WARNING, name, "mlids-not-kept",
			    "%zu group%s, such as %s, got a new MLID at the last re-join: another "
			    "program or "
			    "node re-created it first, or the MLID was taken; set a range with "
			    "'mlid ='",
			    moved.count, plural(moved.count), member_title(moved.first).text);
	if (controlled.count)
		finding_add(
			findings, LEVEL_WARNING, name, "controlled-qkey",
			"%s has the controlled Q_Key 0x%08x: a program needs CAP_NET_RAW to use it",
			member_title(controlled.first).text, controlled.view.attachment.qkey);
}

static bool check_sa(json_t *findings, const struct core *core,
		     const struct interface_view *interface, const struct survey_result *answers,
		     enum level broken)
{
	const struct group_record *broadcast = &answers->broadcast;
	const struct verdict *verdict = &answers->broadcast_verdict;
	const char *name = interface->link->name;

	if (verdict->reason && port_traits(core, interface->port->id).is_bypassed)
		finding_add(
			findings, LEVEL_WARNING, name, "sa-bypassed",
			"the SA does not answer the daemon, although IPoIB has joined: joins go "
			"through rdma_cm alone, and MLIDs are not kept");
	if (verdict->reason) {
		finding_add(findings, broken, name, reason_name(verdict->reason), "%s",
			    verdict->detail);
		return false;
	}
	finding_add(findings, LEVEL_OK, name, "sa", "the SA at LID %u answers",
		    interface->port->sm_lid);
	finding_add(findings, LEVEL_OK, name, "broadcast-group",
		    "broadcast group: %g Gb/s, MTU %u, Q_Key 0x%08x, SL %u",
		    rate_gbps(broadcast->rate), mtu_bytes(broadcast->mtu), broadcast->qkey,
		    broadcast->sl);
	if (broadcast->qkey & QKEY_CONTROLLED)
		finding_add(
			findings, LEVEL_WARNING, name, "controlled-qkey",
			"the partition's Q_Key 0x%08x is a controlled one: a verbs program needs "
			"CAP_NET_RAW to use its ipoib groups",
			broadcast->qkey);
	if (answers->speaks_for_port)
		checkup_sa(findings, core, answers);
	return true;
}

bool checkup_interface(json_t *findings, const struct core *core,
		       const struct survey_result *answers, enum level broken)
{
	struct interface_view view = interface_view(answers->interface);
	const struct interface_view *interface = &view;
	const char *name = interface->link->name;
	const struct port_facts *port;

	if (interface->obstacle->reason) {
		finding_add(findings, broken, name, reason_name(interface->obstacle->reason), "%s",
			    interface->obstacle->detail);
		return false;
	}
	port = interface->port;
	finding_add(findings, LEVEL_OK, name, "port", "%s:%u is active at %g Gb/s (%ux), MTU %u%s",
		    port->device, port->number, port->rate, port->lanes, port->mtu,
		    port->is_roce ? "; RoCE has no SA to check" : "");
	if (port->is_roce)
		return true;
	check_partition(findings, interface);
	if (port->umad_error)
		finding_add(findings, LEVEL_WARNING, name, "no-umad",
			    "the daemon cannot open the port's umad device (%s), so MLIDs are not "
			    "kept, and "
			    "there is no audit, diagnosis or assigned group: load ib_umad, and see "
			    "mcastd(8)",
			    strerror(port->umad_error));
	else if (!check_sa(findings, core, interface, answers, broken))
		return false;
	if (answers->probe_error) {
		struct verdict verdict = diagnose_unready(interface->link, port, !port->umad_error,
							  answers->probe_error);

		finding_add(findings, broken, name, reason_name(verdict.reason), "%s",
			    verdict.detail);
		return false;
	}
	if (core_settings(core)->mlid_mode == MLID_OFF)
		finding_add(findings, LEVEL_WARNING, name, "mlids-not-kept",
			    "with 'mlid = off', an SM restart cuts off programs that do not join "
			    "again");
	check_joined(findings, core, interface);
	return true;
}

/* A user's hold must not be able to fail the node's health check; the configuration's may. */
void checkup_groups(json_t *findings, const struct core *core, const char *name)
{
	struct sample samples[2][REASON_COUNT] = { 0 };

	FOR_EACH_IN_CORE(membership, member, core) {
		struct member_view view = member_view(member);
		bool configured = false;

		if (!view.status.reason ||
		    (*name && strcmp(name, interface_view(view.interface).link->name) != 0))
			continue;
		FOR_EACH_HOLD_FROM(hold, view.first_hold, next_of_member)
			configured |= kind_of_holder(hold) == HOLDER_CONFIG;
		count_if(&samples[configured][view.status.reason], member, true);
	}
	for (size_t configured = 0; configured < 2; configured++)
		for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
			const struct sample *sample = &samples[configured][reason];

			if (sample->count)
				finding_add(findings, configured ? LEVEL_FAULT : LEVEL_WARNING,
					    "groups", reason_name(reason),
					    "%zu %s group%s %s, such as %s: %s", sample->count,
					    configured ? "configured" : "requested",
					    plural(sample->count), state_name(reason_state(reason)),
					    member_title(sample->first).text,
					    sample->view.status.detail);
		}
}
