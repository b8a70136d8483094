/* A slow client of `watch`, which must end up knowing what the table holds. */
#include "mcastd/core/group.h"
#include "tests/sim/world.h"

static struct sighting *find_sighting(struct node *node, const struct group *group)
{
	FOR_EACH_IN(sighting, node->view, node->view_count)
		if (!memcmp(&sighting->key, &group->key, sizeof(group->key)))
			return sighting;
	return NULL;
}

void watcher_read(struct node *node, size_t limit)
{
	const struct group *group;

	while (limit-- && (group = cursor_take(&node->watcher))) {
		struct sighting *sighting = find_sighting(node, group);
		struct status status = group_status(group);

		if (sighting)
			*sighting = node->view[--node->view_count];
		if (group->holds)
			node->view[node->view_count++] =
				(struct sighting){ group->key, *group_mgid(group), status.state,
						   status.reason, group->generation };
	}
	daemon_run(node);
}

void watcher_check(struct node *node)
{
	size_t held = 0;

	watcher_read(node, SIZE_MAX);
	FOR_EACH_GROUP(group, &node->core) {
		const struct sighting *seen = find_sighting(node, group);
		struct status status = group_status(group);

		if (!group->holds)
			continue;
		held++;
		if (!seen || seen->state != status.state || seen->reason != status.reason ||
		    seen->generation != group->generation ||
		    (status.state == STATE_JOINED && !gid_equal(&seen->mgid, group_mgid(group))))
			violation(node, "the watcher missed a change of %s",
				  gid_format(&group->key.mgid).text);
	}
	if (held != node->view_count)
		violation(node, "the watcher missed the end of a group");
}

void watcher_trace(struct node *node)
{
	FOR_EACH_GROUP(group, &node->core)
		if (group->change > node->last_traced)
			trace(node, " %s (%s) on %s is %s %s", gid_format(&group->key.mgid).text,
			      gid_format(group_mgid(group)).text, group->key.interface->link.name,
			      state_name(group->shown_state),
			      reason_name(group->shown_reason) ?: "");
	node->last_traced = node->core.last_change;
}
