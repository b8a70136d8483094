#include "mcastd/api/group_json.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/topology.h"

/* How much of a group's list of holders is shown. Each rank of a job gets the shorter one. */
#define HOLDS_BYTES_MAX (16 << 10)
#define HOLDS_BYTES_IN_REPLY 512

struct view {
	const struct membership *member;
	const struct address *address;
	const struct hold *hold; /* NULL if it has none */
	struct status status;
	bool unmet;
	size_t holds_bytes;
};

static void add_string(struct buffer *out, const char *text)
{
	char safe[2048];

	if (!text_is_printable(text))
		text = text_escape(text, safe, sizeof(safe));
	buffer_add(out, "\"", 1);
	while (*text) {
		size_t plain = strcspn(text, "\"\\");

		buffer_add(out, text, plain);
		text += plain;
		if (*text)
			buffer_printf(out, "\\%c", *text++);
	}
	buffer_add(out, "\"", 1);
}

/* KEY comes with its comma, quotes and colon. */
static void add_text(struct buffer *out, const char *key, const char *text)
{
	buffer_add_text(out, key);
	if (text && *text)
		add_string(out, text);
	else
		buffer_add_text(out, "null");
}

static void add_identity(struct buffer *out, const struct view *view)
{
	const struct membership *member = view->member;
	const struct interface *interface = member->key.interface;
	const struct gid *mgid =
		member->key.is_job_assigned && !member->usable ? NULL : member_mgid(member);
	struct address_text mgid_text = mgid ? gid_format(mgid) : (struct address_text){ "" };
	bool is_known = interface->link.index || view->address->kind == ADDRESS_MGID;

	add_text(out, "{\"group\":",
		 member->key.is_job_assigned ? mgid_text.text : address_format(view->address).text);
	add_text(out, ",\"interface\":", interface->link.name);
	add_text(out, ",\"space\":", space_name(member->key.space));
	add_text(out, ",\"state\":", state_name(view->status.state));
	add_text(out, ",\"reason\":",
		 view->unmet && !view->status.reason ? "timeout"
						     : reason_name(view->status.reason));
	add_text(out, ",\"detail\":", view->status.detail);
	add_text(out, ",\"mgid\":", is_known ? mgid_text.text : NULL);
}

static void add_attachment(struct buffer *out, const struct membership *member, bool joined)
{
	const struct attachment *attachment = &member->attachment;
	const struct interface *interface = member->key.interface;
	bool is_roce = interface_is_roce(interface);
	unsigned mtu = joined && is_roce ? interface->port->facts.mtu : mtu_bytes(attachment->mtu);
	unsigned tenths = (unsigned)(rate_gbps(attachment->rate) * 10);

	if (joined && !is_roce)
		buffer_printf(out, ",\"mlid\":\"0x%04x\"", attachment->mlid);
	else
		buffer_add_text(out, ",\"mlid\":null");
	if (interface->link.index || interface->wanted_pkey)
		buffer_printf(out, ",\"pkey\":\"0x%04x\"", interface->link.mapping.pkey);
	else
		buffer_add_text(out, ",\"pkey\":null");
	if (!joined) {
		buffer_add_text(out, ",\"qkey\":null,\"sl\":null,\"mtu\":null,\"rate\":null");
		return;
	}
	buffer_printf(out, ",\"qkey\":\"0x%08x\",\"sl\":%u,\"mtu\":", attachment->qkey,
		      attachment->sl);
	if (mtu)
		buffer_printf(out, "%u", mtu);
	else
		buffer_add_text(out, "null");
	if (tenths)
		buffer_printf(out, ",\"rate\":%u%s", tenths / 10, tenths % 10 ? ".5" : "");
	else
		buffer_add_text(out, ",\"rate\":null");
}

static bool is_first_of_its_holder(const struct hold *hold, const struct hold *withdrawn)
{
	const struct hold *first = hold->member->holds;

	while (first && (first == withdrawn || first->holder != hold->holder))
		first = first->next_of_member;
	return first == hold;
}

static void add_holds(struct buffer *out, const struct view *view, bool joined)
{
	const struct membership *member = view->member;
	const struct hold *withdrawn =
		view->unmet && view->hold && view->hold->provisional ? view->hold : NULL;
	const struct partition *partition = &member->key.interface->partition;
	const char *separator = "";
	size_t limit, omitted = 0;
	bool send_only = member->holds;

	FOR_EACH_HOLD(hold, member)
		send_only &= hold->selection->terms.send_only;
	add_text(out, ",\"membership\":",
		 !partition->present ? NULL
		 : partition->full   ? "full"
				     : "limited");
	buffer_printf(out, ",\"sendOnly\":%s,\"generation\":%u,\"holds\":[",
		      (joined ? member->send_only : send_only) ? "true" : "false",
		      member->generation);
	limit = buffer_length(out) + view->holds_bytes;
	FOR_EACH_HOLD(hold, member) {
		if (buffer_length(out) > limit) {
			omitted++;
		} else if (is_first_of_its_holder(hold, withdrawn)) {
			add_text(out, separator, hold->holder->label);
			separator = ",";
		}
	}
	buffer_add_text(out, "]");
	if (omitted)
		buffer_printf(out, ",\"moreHolds\":%zu", omitted);
}

static void add_extras(struct buffer *out, const struct view *view, bool joined)
{
	const struct membership *member = view->member;
	const struct interface *interface = member->key.interface;

	add_text(out, ",\"device\":", interface->port ? interface->port->facts.device : NULL);
	if (joined)
		buffer_printf(out, ",\"port\":%u,\"pkeyIndex\":%u,\"gidIndex\":%u",
			      interface->port->facts.number, interface->partition.index,
			      member->attachment.gid_index);
	else if (interface->port)
		buffer_printf(out, ",\"port\":%u,\"pkeyIndex\":null,\"gidIndex\":null",
			      interface->port->facts.number);
	else
		buffer_add_text(out, ",\"port\":null,\"pkeyIndex\":null,\"gidIndex\":null");
	if (view->hold && view->hold->selection->terms.job)
		buffer_printf(out, ",\"index\":%u", view->hold->index);
	if (member->rejoins)
		buffer_printf(out, ",\"rejoins\":%u,\"mlidKept\":%s,\"lastOutage\":%u.%03u",
			      member->rejoins, member->mlid_kept ? "true" : "false",
			      member->outage_ms / 1000, member->outage_ms % 1000);
	else
		buffer_add_text(out, ",\"rejoins\":0,\"mlidKept\":null,\"lastOutage\":null");
	buffer_add_text(out, view->unmet ? ",\"unmet\":true}" : "}");
}

static void add_view(struct buffer *out, const struct view *view)
{
	bool joined = view->status.state == STATE_JOINED;

	add_identity(out, view);
	add_attachment(out, view->member, joined);
	add_holds(out, view, joined);
	add_extras(out, view, joined);
}

void group_json(struct buffer *out, const struct membership *member)
{
	const struct hold *hold = member->holds;

	add_view(out, &(struct view){ member, hold ? &hold->address : &member->address, hold,
				      member_status(member), false, HOLDS_BYTES_MAX });
}

void hold_json(struct buffer *out, const struct hold *hold, struct status status, bool unmet)
{
	add_view(out, &(struct view){ hold->member, &hold->address, hold, status, unmet,
				      HOLDS_BYTES_IN_REPLY });
}

void dropped_hold_json(struct buffer *out, const struct selection *selection,
		       const struct address *address)
{
	struct membership member = { .key = selection_key(selection, address) };
	struct status status = { STATE_LEFT, REASON_NONE,
				 "the hold was dropped before the group was joined" };

	add_view(out, &(struct view){ &member, address, NULL, status, true, 0 });
}
