#include "mcastd/core/member/status.h"

#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/want.h"

static const struct status limited_status = {
	STATE_WAITING, REASON_LIMITED_MEMBER,
	"require-full is set, but this port is a limited (partial) member of the partition: in "
	"its line of partitions.conf write 'ALL=full', or the port's GUID with =full, and send the "
	"SM a SIGHUP; or drop require-full"
};

static const struct status lost_status = {
	STATE_LOST, REASON_ASSIGNED_MGID_GONE,
	"the SA assigned this MGID, and the membership is gone or was refused; the same value may "
	"now name a stranger's group, so it is not tried again until every holder has left it: "
	"get the new MGID from its owner"
};

struct address_text member_title(const struct membership *member)
{
	struct address_text title = { "the assigned group" };

	if (!member->key.is_job_assigned)
		return address_format(&member->address);
	text_append(title.text, sizeof(title.text), " of %.70s",
		    member->holds ? member->holds->holder->label : "a job");
	return title;
}

void member_set_verdict(struct membership *member, const struct verdict *verdict)
{
	free(member->detail);
	member->reason = verdict ? (uint8_t)verdict->reason : REASON_NONE;
	member->detail = verdict ? copy_text(verdict->detail) : NULL;
}

static struct status status_for(enum reason reason, const char *detail)
{
	return (struct status){ reason_state(reason), reason, reason ? detail : NULL };
}

static struct status own_obstacle(const struct hold *hold)
{
	const char *rejection = link_rejects(&hold->member->key.interface->link,
					     &hold->selection->terms, &hold->address);

	if (rejection)
		return status_for(REASON_REFUSED, rejection);
	return hold_is_gated(hold) ? limited_status : status_for(REASON_NONE, NULL);
}

struct status member_status(const struct membership *member)
{
	const struct interface *interface = member->key.interface;
	struct status status = { member->change ? STATE_LEFT : STATE_HIDDEN, REASON_NONE, NULL };

	if (!member->holds)
		return status;
	if (member->state.is_lost && !member->key.is_job_assigned)
		return lost_status;
	if (interface->obstacle.reason)
		return status_for(interface->obstacle.reason, interface->obstacle.detail);
	FOR_EACH_DISTINCT_HOLD(hold, member) {
		status = own_obstacle(hold);
		if (!status.reason)
			break;
	}
	if (status.reason)
		return status;
	if (state_is_joined(&member->state))
		return (struct status){ STATE_JOINED, REASON_NONE, NULL };
	if (interface->trouble.reason)
		return status_for(interface->trouble.reason, interface->trouble.detail);
	return status_for(member->reason, member->detail);
}

struct status hold_status(const struct hold *hold)
{
	struct status own = own_obstacle(hold);

	return own.reason && !hold->member->key.interface->obstacle.reason
		       ? own
		       : member_status(hold->member);
}

void member_show(struct core *core, struct membership *member)
{
	struct status status = member_status(member);

	if (status.state == member->shown_state && status.reason == member->shown_reason)
		return;
	core->counters.groups[member->shown_state][member->shown_reason]--;
	core->counters.groups[status.state][status.reason]++;
	member->key.interface->shown[member->shown_state]--;
	member->key.interface->shown[status.state]++;
	member->shown_state = (uint8_t)status.state;
	member->shown_reason = (uint8_t)status.reason;
	feed_touch(core, member);
}
