/* A slow client of `watch`, which must end up knowing what the table holds. */
#include "tests/sim/world.h"

static struct sighting sighting_of(const struct member_view *view)
{
	return (struct sighting){ view->interface, view->key,	       view->mgid,
				  view->space,	   view->status.state, view->status.reason,
				  view->generation };
}

static struct sighting *find_sighting(struct sighting *sightings, size_t count,
				      const struct member_view *view)
{
	FOR_EACH_IN(sighting, sightings, count)
		if (sighting->interface == view->interface && sighting->space == view->space &&
		    gid_equal(&sighting->key, &view->key))
			return sighting;
	return NULL;
}

static bool is_current(const struct sighting *seen, const struct member_view *view)
{
	return seen && seen->state == view->status.state && seen->reason == view->status.reason &&
	       seen->generation == view->generation &&
	       (seen->state != STATE_JOINED || gid_equal(&seen->mgid, &view->mgid));
}

void watcher_read(struct node *node, size_t limit)
{
	const struct membership *member;

	while (limit-- && (member = cursor_take(node->watcher))) {
		struct member_view view = member_view(member);
		struct sighting *sighting = find_sighting(node->view, node->view_count, &view);

		if (sighting)
			*sighting = node->view[--node->view_count];
		if (view.first_hold)
			node->view[node->view_count++] = sighting_of(&view);
	}
	daemon_run(node);
}

void watcher_check(struct node *node)
{
	size_t held = 0;

	watcher_read(node, SIZE_MAX);
	FOR_EACH_IN_CORE(membership, member, node->core) {
		struct member_view view = member_view(member);

		if (!view.first_hold)
			continue;
		held++;
		if (!is_current(find_sighting(node->view, node->view_count, &view), &view))
			violation(node, "the watcher missed a change of %s",
				  gid_format(&view.key).text);
	}
	if (held != node->view_count)
		violation(node, "the watcher missed the end of a group");
}

void watcher_trace(struct node *node)
{
	struct sighting sightings[SLOTS];
	size_t count = 0;

	FOR_EACH_IN_CORE(membership, member, node->core) {
		struct member_view view = member_view(member);

		if (!view.first_hold)
			continue;
		sightings[count++] = sighting_of(&view);
		if (!is_current(find_sighting(node->traced, node->traced_count, &view), &view))
			trace(node, " %s (%s) on %s is %s %s, generation %u",
			      gid_format(&view.key).text, gid_format(&view.mgid).text,
			      interface_view(view.interface).link->name,
			      state_name(view.status.state), reason_name(view.status.reason) ?: "",
			      view.generation);
	}
	memcpy(node->traced, sightings, count * sizeof(*sightings));
	node->traced_count = count;
}
