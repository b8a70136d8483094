/* Records that stay at the SA because the stack hid something from the daemon. */
#include "tests/sim/world.h"

bool is_excused(const struct node *node, const struct gid *mgid)
{
	FOR_EACH_IN(excused, node->excused, node->excused_count)
		if (gid_equal(excused, mgid))
			return true;
	return false;
}

void excuse(struct node *node, const struct gid *mgid)
{
	if (gid_is_zero(mgid) || is_excused(node, mgid))
		return;
	TRACE(node, "  excused: %s", gid_format(mgid).text);
	node->excused[node->excused_count++] = *mgid;
}

void excuse_end(struct node *node, const struct gid *mgid)
{
	FOR_EACH_IN(excused, node->excused, node->excused_count)
		if (gid_equal(excused, mgid))
			*excused = node->excused[--node->excused_count];
}

static bool is_on_its_way(const struct node *node, const struct gid *mgid)
{
	const struct packet *packet;

	TAILQ_FOREACH(packet, &world.requests, entry)
		if (packet->node == node && gid_equal(&packet->request.group.mgid, mgid))
			return true;
	return kernel_is_asking(node, mgid);
}

void excuses_end_at_wipe(void)
{
	FOR_EACH_NODE(node)
		for (size_t i = node->excused_count; i--;)
			if (!is_on_its_way(node, &node->excused[i]))
				node->excused[i] = node->excused[--node->excused_count];
}
