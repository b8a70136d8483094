/* What doctor says of the groups that other programs have joined. A user cannot make it a fault. */
#include "mcastd/api/checkup.h"

static void check_lost(json_t *findings, struct core *core, const struct port_facts *port,
		       const char *subject, size_t count)
{
	struct protection_cursor *cursor = protection_cursor_open(core, false);
	const struct protection *protection;

	while ((protection = protection_cursor_take(core, cursor))) {
		struct protection_view view = protection_view(core, protection);

		if (view.shown != PROTECTION_LOST || view.port_number != port->number ||
		    strcmp(view.device, port->device) != 0)
			continue;
		finding_add(
			findings, LEVEL_WARNING, subject, "protection-lost",
			"%zu group%s of programs without traffic, such as %s with MLID 0x%04x: %s",
			count, plural(count), mgid_format(&view.group.mgid).text, view.group.mlid,
			view.detail ? view.detail : "it is being brought back");
		break;
	}
	protection_cursor_close(core, cursor);
}

static void check_port(json_t *findings, struct core *core, const struct port_facts *port)
{
	struct port_protection_view view = port_protection_view(core, port->id);
	size_t before = json_array_size(findings), *counts = view.counts;
	struct port_name name = port_name(port);
	const char *subject = name.text;

	if (!core_settings(core)->protects)
		finding_add(findings, LEVEL_WARNING, subject, "unprotected",
			    "with 'protect = no', an SM restart cuts off programs whose groups are "
			    "not held");
	else if (port->umad_error || view.census_error)
		finding_add(findings, LEVEL_WARNING, subject, "unprotected",
			    "programs' groups are not protected: the daemon cannot use %s (%s)",
			    port->umad_error ? "umad" : "RDMA netlink",
			    strerror(port->umad_error ? port->umad_error : view.census_error));
	else if (view.is_unanswered)
		finding_set_local(
			finding_add(
				findings, LEVEL_WARNING, subject, "unprotected",
				"the SA did not answer the query for this port's groups, so those "
				"that programs have joined since its last answer are not "
				"protected"),
			false);
	else if (view.bell_error)
		finding_add(findings, LEVEL_WARNING, subject, "unprotected",
			    "the daemon cannot watch /dev/infiniband/rdma_cm (%s), so it notes "
			    "programs' groups late",
			    strerror(view.bell_error));
	if (view.excess)
		finding_add(
			findings, LEVEL_WARNING, subject, "unprotected",
			"at most %d groups of programs are protected on a port: %zu more, such as "
			"%s, %s not",
			PROTECTED_MAX, view.excess, mgid_format(&view.first_excess.mgid).text,
			view.excess == 1 ? "is" : "are");
	if (counts[PROTECTION_LOST])
		check_lost(findings, core, port, subject, counts[PROTECTION_LOST]);
	if (json_array_size(findings) == before)
		finding_add(findings, LEVEL_OK, subject, "protection",
			    "programs' groups are protected: %zu ready, %zu restored, %zu carried",
			    counts[PROTECTION_READY], counts[PROTECTION_RESTORED],
			    counts[PROTECTION_CARRIED]);
}

static bool carries(const struct core *core, const struct port_facts *port, const char *name)
{
	FOR_EACH_IN_CORE(interface, interface, core) {
		struct interface_view view = interface_view(interface);

		if (view.is_live && view.port == port && !strcmp(view.link->name, name))
			return true;
	}
	return false;
}

void checkup_protection(json_t *findings, struct core *core, const char *name)
{
	for (const struct port_facts *port = NULL; (port = core_next_port(core, port));) {
		bool has_losses = port_protection_view(core, port->id).counts[PROTECTION_LOST];

		if (!port->is_roce && (port->state == PORT_ACTIVE || has_losses) &&
		    (!*name || carries(core, port, name)))
			check_port(findings, core, port);
	}
}
