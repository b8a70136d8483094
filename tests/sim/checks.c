/* What must hold at all times, and once the faults have ended. */
#include "mcastd/core/group.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/site.h"
#include "tests/sim/world.h"

static bool is_excused(const struct node *node, const struct gid *mgid)
{
	FOR_EACH_IN(excused, node->excused, node->excused_count)
		if (gid_equal(excused, mgid))
			return true;
	return false;
}

void excuse(struct node *node, const struct gid *mgid)
{
	TRACE(node, "  excused: %s", gid_format(mgid).text);
	if (!is_excused(node, mgid))
		node->excused[node->excused_count++] = *mgid;
}

/* Without umad there is no audit, so nothing shows that the SA has forgotten the port. */
static bool is_blind(const struct node *node)
{
	return node->lost_silently && node->port.umad_error;
}

void note_identities(struct node *node)
{
	FOR_EACH_IN(wish, node->wishes, WISHES_MAX) {
		const struct hold *hold = daemon_hold(wish);

		if (hold && !wish->identity && wish->address.kind == ADDRESS_MGID &&
		    hold->group->usable)
			wish->identity = hold->group->ticket->identity;
	}
}

void check_join(struct node *node, const struct group *group)
{
	const struct sa_group *target = sa_find(&group->key.mgid);

	/* rdma_cm has no join that depends on who is in the group, so a fresh loss cannot show. */
	if (!target || target->members[node->number] || now < world.sa.wiped_at + NEWS_DELAY ||
	    node->lost_silently)
		return;
	FOR_EACH_IN(wish, node->wishes, WISHES_MAX)
		if (daemon_hold(wish) && wish->hold->group == group && wish->identity &&
		    wish->identity != target->identity)
			violation(node, "a blind join of a stranger's %s",
				  gid_format(&group->key.mgid).text);
}

void check_delete(const struct node *node, const struct sa_request *request)
{
	if (kernel_held(node, &request->group.mgid, OWNER_OTHER_PROGRAM) & request->join_state)
		violation(node, "a Delete cuts another program off %s",
			  gid_format(&request->group.mgid).text);
}

static bool can_be_served(const struct node *node, const struct wish *wish)
{
	const struct link *link = link_of_site(node, wish->hold->group->key.site);
	size_t fitting = 0;

	FOR_EACH_IN(each, node->links, LINKS)
		if (each->facts.index && (wish->terms.pkey == each->facts.mapping.pkey ||
					  !strcmp(wish->terms.interface, each->facts.name))) {
			fitting++;
			if (!link)
				link = each;
		}
	if (fitting > 1 && !link_of_site(node, wish->hold->group->key.site))
		return false;
	return link_is_usable(node, link) &&
	       (!wish->terms.require_full ||
		port_partition(&node->port, link->facts.mapping.pkey).full);
}

/* NULL unless exactly one node has joined the job's group as its owner. */
static const struct group *sole_owner(const struct group *follower)
{
	const struct assignment *assignment;
	const struct group *owner = NULL;
	size_t owners = 0;

	FOR_EACH_NODE(node)
		TAILQ_FOREACH(assignment, &node->core.assignments, entry)
			if (assignment->is_owner && assignment->group->usable &&
			    gid_equal(&assignment->group->key.mgid, &follower->key.mgid)) {
				owner = assignment->group;
				owners++;
			}
	return owners == 1 ? owner : NULL;
}

static bool can_follow(const struct node *node, const struct group *owner)
{
	const struct sa_group *listed = owner ? sa_find(group_mgid(owner)) : NULL;

	return listed && !kernel_is_misled(node, listed);
}

static bool must_be_joined(const struct node *node, const struct wish *wish)
{
	const struct group *group = wish->hold->group;

	if (!can_be_served(node, wish))
		return false;
	if (group->assignment)
		return !node->port.umad_error &&
		       (group->assignment->is_owner || can_follow(node, sole_owner(group)));
	if (wish->address.kind == ADDRESS_MGID)
		return !group->lost;
	return wish->terms.space != SPACE_UDP ||
	       address_compare(&wish->address, &unjoinable_address);
}

/* Whether the job that published the group still does. */
static bool is_shared(const struct sa_group *group)
{
	FOR_EACH_IN(service, world.sa.services, world.sa.service_count)
		if (service->expires_at > now && gid_equal(&service->record.name, &group->job) &&
		    gid_equal(&service->record.mgid, &group->record.mgid))
			return true;
	return false;
}

static void check_joined(const struct node *node, const struct wish *wish)
{
	const struct group *group = wish->hold->group;
	const struct group *owner = group->assignment ? sole_owner(group) : NULL;
	const struct sa_group *listed = sa_find(group_mgid(group));
	struct address_text name = gid_format(&group->key.mgid);
	uint8_t state = group_join_state(group);

	if (!(kernel_held(node, group_mgid(group), OWNER_DAEMON) & state))
		violation(node, "the kernel does not count %s", name.text);
	if (!wish->terms.send_only && group->send_only)
		violation(node, "%s is only send-only", name.text);
	if (is_blind(node) || gid_equal(group_mgid(group), &node->counted_twice))
		return;
	if (!listed || !(listed->members[node->number] & state))
		violation(node, "the SA does not list the port in %s", name.text);
	else if (listed->record.mlid != group->attachment.mlid)
		violation(node, "the SA has another MLID for %s", name.text);
	else if (wish->identity && wish->identity != listed->identity && !node->lost_silently)
		violation(node, "a stranger's group is taken for %s", name.text);
	else if (group->assignment && !gid_is_zero(&listed->job) &&
		 !gid_equal(&listed->job, &group->key.mgid) && is_shared(listed))
		violation(node, "%s shares a group with another job", name.text);
	if (owner && !gid_equal(group_mgid(owner), group_mgid(group)))
		violation(node, "the follower is not with the owner of %s", name.text);
}

static void check_wish(const struct node *node, const struct wish *wish)
{
	struct status status = hold_status(wish->hold);

	if (status.state == STATE_JOINED)
		check_joined(node, wish);
	else if (must_be_joined(node, wish))
		violation(node, "not joined: %s is %s (%s) in phase %u",
			  gid_format(&wish->hold->group->key.mgid).text, state_name(status.state),
			  reason_name(status.reason) ?: "no reason", wish->hold->group->phase);
}

static bool can_leave(const struct node *node, uint16_t pkey)
{
	FOR_EACH_IN(link, node->links, LINKS)
		if (link->facts.mapping.pkey == pkey && link_is_usable(node, link))
			return true;
	return false;
}

/* A debt waits for its own interface, even if a second one is in the partition. */
static bool awaits_interface(const struct node *node, const struct gid *mgid)
{
	FOR_EACH_GROUP(group, &node->core)
		if (group->debt && group->key.site->obstacle.reason == REASON_INTERFACE_DOWN &&
		    (gid_equal(&group->key.mgid, mgid) ||
		     (gid_is_zero(&group->key.mgid) && mgid_is_assigned(mgid))))
			return true;
	return false;
}

static void check_orphans(const struct node *node)
{
	FOR_EACH_IN(group, world.sa.groups, world.sa.group_count) {
		const struct gid *mgid = &group->record.mgid;
		uint8_t held = kernel_held(node, mgid, OWNER_DAEMON) |
			       kernel_held(node, mgid, OWNER_OTHER_PROGRAM);

		/* Only umad can show that a join to clear an a01b group would not be a blind one.
		 */
		if ((node->port.umad_error && mgid_is_assigned(mgid)) || group->stray_of == node)
			continue;
		if (held && mgid_is_assigned(mgid))
			continue; /* a job's other join state is cleared when the hold by value ends
				   */
		if (group->members[node->number] & ~held && !is_excused(node, mgid) &&
		    can_leave(node, group->record.pkey) && !awaits_interface(node, mgid))
			violation(node, "an orphan at the SA: %s", gid_format(mgid).text);
	}
}

static void check_tickets(const struct node *node)
{
	FOR_EACH_IN(ticket, node->tickets, node->ticket_count)
		if (ticket->owner == OWNER_DAEMON &&
		    (!ticket->group->holds ||
		     (ticket != ticket->group->ticket && ticket != ticket->group->old_ticket)))
			violation(node, "a ticket is leaked: %s",
				  gid_format(&ticket->request.group.mgid).text);
}

static void check_idle(const struct node *node)
{
	const struct core *core = &node->core;
	const struct port *port = TAILQ_FIRST(&core->ports);

	if (node->has_old_tickets)
		violation(node, "the core has been busy ever since it started");
	FOR_EACH_GROUP(group, core)
		if ((group->holds && (group->assignment ? !port->facts.umad_error
							: group->shown_state == STATE_FAILED)))
			return;
	if (port->audit_query)
		return;
	if (core_is_busy(core))
		violation(node, "the core stays busy");
	else if (node->wake_at != NEVER && node->wake_at != port->audit_at)
		violation(node, "an idle core asks to be woken");
}

void check_converged(struct node *node)
{
	FOR_EACH_IN(wish, node->wishes, WISHES_MAX)
		if (daemon_hold(wish))
			check_wish(node, wish);
	watcher_check(node);
	check_orphans(node);
	check_tickets(node);
	check_idle(node);
}

void check_empty(const struct node *node)
{
	const struct site *site;

	check_orphans(node);
	check_tickets(node);
	check_idle(node);
	/* A debt waits for its interface. */
	FOR_EACH_GROUP(group, &node->core)
		if (!group->debt || link_is_usable(node, link_of_site(node, group->key.site)))
			violation(node, "a group is leaked: %s", gid_format(&group->key.mgid).text);
	TAILQ_FOREACH(site, &node->core.sites, entry)
		if (!site_is_live(site) &&
		    (!site->counts[PHASE_IDLE] || can_leave(node, site->link.mapping.pkey)))
			violation(node, "a site is leaked");
	if (node->saved_count > HASH_COUNT(node->core.groups))
		violation(node, "a saved group is leaked");
}
