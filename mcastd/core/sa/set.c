#include "mcastd/core/sa/set.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/member/want.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/failure.h"
#include "mcastd/core/sa/mlid.h"
#include "mcastd/core/sa/readiness.h"
#include "mcastd/core/sa/room.h"

enum purpose { FIRST_DEBT, HAD_DEBT };

static uint8_t pick_limit(uint8_t asked, uint8_t of_partition, uint8_t remembered, bool port_can)
{
	if (asked)
		return asked == LIMIT_PARTITION ? of_partition : asked;
	return port_can ? remembered : 0;
}

/* The rest is as the broadcast group has it now, or rdma_cm could not join what we create. */
struct sa_request set_request(const struct core *core, const struct membership *member,
			      uint16_t mlid)
{
	const struct interface *interface = member->key.interface;
	const struct port_facts *port = &interface->port->facts;
	const struct attachment *had = &member->history.attachment;
	const struct terms *limits = member_limits(member);
	struct group_record record = interface->readiness.broadcast;
	bool keep = member_keeps_mlid(core, member);

	record.mgid = *member_mgid(member);
	record.pkey = interface->link.mapping.pkey;
	record.mlid = keep && mlid != MLID_ANY ? mlid : 0;
	if (member->key.space == SPACE_UDP)
		record.qkey = UDP_QKEY;
	if (member->key.space == SPACE_UDP && !mgid_is_carrier(&record.mgid)) {
		record.rate = pick_limit(limits->rate, record.rate, had->rate,
					 keep && rate_gbps(had->rate) <= port->rate);
		record.mtu = pick_limit(limits->mtu, record.mtu, had->mtu,
					keep && mtu_bytes(had->mtu) <= port->mtu);
	}
	return (struct sa_request){ .operation = SA_SET_MEMBERSHIP,
				    .join_state = member_join_state(member),
				    .space = member->key.space,
				    .group = record };
}

/* The kernel still counts us, so after the audit's Set no join is needed, unless the MLID moved. */
static void end_repair(struct core *core, struct membership *member,
		       const struct group_record *record)
{
	const struct attachment *had = &member->history.attachment;
	bool is_same = record && record->mlid == had->mlid && record->qkey == had->qkey &&
		       record->sl == had->sl;

	if (record) {
		history_adopt(member, record);
		history_want_mlid(member, record->mlid);
		if (!is_same)
			member_store(core, member);
	}
	member_change(core, member, is_same ? EVENT_CONFIRMED : EVENT_REPLACED);
}

static void end_set(struct core *core, struct membership *member, const struct query *query,
		    const struct sa_reply *reply)
{
	member->set_status = reply->status;
	if (reply_group(reply)) {
		history_adopt(member, reply_group(reply));
		member_change(core, member, EVENT_SET_GRANTED);
		room_note_grant(query->port);
		mlid_judge(core, member, query->request.group.mlid, reply_group(reply)->mlid);
		return;
	}
	query->port->room.is_short |= reply->outcome == SA_NO_RESOURCES;
	member_change(core, member,
		      reply->outcome == SA_NO_RESOURCES ? EVENT_SET_NO_MLID_LEFT
							: EVENT_SET_REFUSED);
	if (query->purpose == FIRST_DEBT)
		member_change(core, member, EVENT_DEBT_ENDED);
	failure_after_set(core, member);
}

static void take_set(struct core *core, const struct query *query, const struct sa_reply *reply)
{
	struct membership *member = query->subject;
	bool is_member = state_is_member(&member->state);

	member->query = NULL;
	member_change(core, member, EVENT_ANSWERED);
	if (query_is_void(query, reply)) {
		/* It is sent again if it is still needed. */
	} else if (reply->outcome == SA_SILENT) {
		readiness_distrust(member->key.interface);
		member->set_status = 0;
		if (!is_member) {
			member_change(core, member, EVENT_SET_SILENT);
			room_note_silence(core, query->port);
		}
	} else if (is_member) {
		end_repair(core, member, reply_group(reply));
	} else {
		end_set(core, member, query, reply);
	}
	member_review(core, member);
}

/* The lines of those that are next in its queue go along, which saves a write for each. */
static void store_ahead(struct core *core, struct membership *member)
{
	for (unsigned i = 0; member && !member->is_stored && i < SLOTS_MAX; i++) {
		member_store(core, member);
		member = TAILQ_NEXT(member, entry);
	}
}

void set_send(struct core *core, struct membership *member)
{
	struct sa_request request = set_request(core, member, member_wanted_mlid(member));
	enum purpose purpose = member->state.debt ? HAD_DEBT : FIRST_DEBT;

	store_ahead(core, member);
	if (!member_write(core, member)) {
		member_apply(core, member,
			     state_is_member(&member->state) ? EVENT_REPLACED : EVENT_SET_SKIPPED);
		return;
	}
	member_change(core, member, EVENT_SET_SENT);
	member->query = query_start(core, member->key.interface->port, QUERY_PACED, &request,
				    take_set, member);
	member->query->purpose = (uint8_t)purpose;
	member_apply(core, member, EVENT_ASKED);
}
