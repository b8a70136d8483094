/* A slow client of `watch`, which must end up knowing what the table holds. */
#include "mcastd/core/member/table.h"
#include "tests/sim/world.h"

static struct sighting *find_sighting(struct node *node, const struct membership *member)
{
	FOR_EACH_IN(sighting, node->view, node->view_count)
		if (!memcmp(&sighting->key, &member->key, sizeof(member->key)))
			return sighting;
	return NULL;
}

void watcher_read(struct node *node, size_t limit)
{
	const struct membership *member;

	while (limit-- && (member = cursor_take(&node->watcher))) {
		struct sighting *sighting = find_sighting(node, member);
		struct status status = member_status(member);

		if (sighting)
			*sighting = node->view[--node->view_count];
		if (member->holds)
			node->view[node->view_count++] =
				(struct sighting){ member->key, *member_mgid(member), status.state,
						   status.reason, member->generation };
	}
	daemon_run(node);
}

void watcher_check(struct node *node)
{
	size_t held = 0;

	watcher_read(node, SIZE_MAX);
	FOR_EACH_MEMBER(member, &node->core) {
		const struct sighting *seen = find_sighting(node, member);
		struct status status = member_status(member);

		if (!member->holds)
			continue;
		held++;
		if (!seen || seen->state != status.state || seen->reason != status.reason ||
		    seen->generation != member->generation ||
		    (status.state == STATE_JOINED && !gid_equal(&seen->mgid, member_mgid(member))))
			violation(node, "the watcher missed a change of %s",
				  gid_format(&member->key.mgid).text);
	}
	if (held != node->view_count)
		violation(node, "the watcher missed the end of a group");
}

void watcher_trace(struct node *node)
{
	FOR_EACH_MEMBER(member, &node->core)
		if (member->change > node->last_traced)
			trace(node, " %s (%s) on %s is %s %s", gid_format(&member->key.mgid).text,
			      gid_format(member_mgid(member)).text,
			      member->key.interface->link.name, state_name(member->shown_state),
			      reason_name(member->shown_reason) ?: "");
	node->last_traced = node->core.last_change;
}
