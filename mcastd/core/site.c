#include "mcastd/core/site.h"

#include "mcastd/core/diagnosis.h"
#include "mcastd/core/feed.h"
#include "mcastd/core/group.h"
#include "mcastd/core/holds.h"
#include "mcastd/core/join.h"
#include "mcastd/core/machine.h"
#include "mcastd/core/query.h"
#include "mcastd/core/readiness.h"
#include "mcastd/core/table.h"

#include <stdio.h>

struct port *port_find(const struct core *core, uint32_t id)
{
	struct port *port;

	TAILQ_FOREACH(port, &core->ports, entry)
		if (port->facts.id == id)
			break;
	return port;
}

struct site *site_named(const struct core *core, const char *name)
{
	struct site *site;

	TAILQ_FOREACH(site, &core->sites, entry)
		if (site_is_live(site) && !strcmp(site->link.name, name))
			break;
	return site;
}

size_t site_count(const struct site *site, enum phase first, enum phase last)
{
	size_t count = 0;

	for (enum phase phase = first; phase <= last; phase++)
		count += site->counts[phase];
	return count;
}

void site_review(struct core *core, struct site *site)
{
	FOR_EACH_GROUP(group, core)
		if (group->key.site == site)
			group_review(core, group);
}

/* Something that each group of the site shows has changed. */
static void announce(struct core *core, const struct site *site)
{
	FOR_EACH_GROUP(group, core)
		if (group->key.site == site && group->holds)
			feed_touch(core, group);
}

static struct site *site_new(struct core *core)
{
	struct site *site = allocate(1, sizeof(*site));

	for (enum phase phase = 0; phase < PHASE_COUNT; phase++)
		TAILQ_INIT(&site->queues[phase]);
	TAILQ_INSERT_TAIL(&core->sites, site, entry);
	return site;
}

static void set_obstacle(struct core *core, struct site *site, const struct verdict *obstacle)
{
	if (verdict_equal(&site->obstacle, obstacle))
		return;
	site->obstacle = *obstacle;
	readiness_reset(site);
	site_review(core, site);
}

struct site *site_stand_in(struct core *core, const char *name, uint16_t pkey,
			   const struct verdict *why)
{
	struct site *site;

	TAILQ_FOREACH(site, &core->sites, entry)
		if (!site->link.index && site->wanted_pkey == pkey &&
		    !strcmp(site->link.name, name))
			break;
	if (!site) {
		site = site_new(core);
		snprintf(site->link.name, sizeof(site->link.name), "%s", name);
		site->wanted_pkey = pkey;
		site->link.mapping =
			(struct mapping){ LINK_INFINIBAND, pkey ? pkey : PKEY_DEFAULT, SCOPE_LINK };
	}
	set_obstacle(core, site, why);
	return site;
}

static void site_reset(struct core *core, struct site *site)
{
	readiness_reset(site);
	site->retry_delay = 0;
	FOR_EACH_GROUP(group, core)
		if (group->key.site == site)
			group_reset(core, group);
}

static void port_reset(struct core *core, struct port *port)
{
	struct site *site;

	queries_abort(core, port);
	table_drop(port);
	pacer_restart(&port->pacer);
	port->heard_at = 0;
	TAILQ_FOREACH(site, &core->sites, entry)
		if (site->port == port)
			site_reset(core, site);
}

void core_port_reset(struct core *core, uint32_t port_id)
{
	struct port *port = port_find(core, port_id);

	if (!port || port->facts.is_roce)
		return;
	core->counters.port_resets++;
	port_reset(core, port);
}

static void port_free(struct core *core, struct port *port)
{
	TAILQ_REMOVE(&core->ports, port, entry);
	table_drop(port);
	free(port->facts.pkeys);
	free(port);
}

static void port_remove(struct core *core, struct port *port)
{
	struct site *site;

	port->facts.state = PORT_DOWN;
	port_reset(core, port);
	TAILQ_FOREACH(site, &core->sites, entry) {
		if (site->port != port)
			continue;
		site->retired = true;
		while (site->counts[PHASE_JOINING])
			join_abandon(core, TAILQ_FIRST(&site->queues[PHASE_JOINING]));
		site->port = NULL;
		site_review(core, site);
	}
	port_free(core, port);
}

/* Returns whether the port's ability to ask the SA changed. */
static bool port_update(struct core *core, const struct port_facts *facts)
{
	struct port *port = port_find(core, facts->id);
	uint16_t *pkeys = allocate(facts->pkey_count, sizeof(*pkeys));
	bool could_ask = port_can_ask(port);

	if (!port) {
		port = allocate(1, sizeof(*port));
		pacer_init(&port->pacer);
		TAILQ_INIT(&port->queries);
		TAILQ_INSERT_TAIL(&core->ports, port, entry);
	}
	if (facts->pkey_count)
		memcpy(pkeys, facts->pkeys, facts->pkey_count * sizeof(*pkeys));
	if (port->facts.pkey_count != facts->pkey_count || !port->facts.pkeys ||
	    memcmp(port->facts.pkeys, pkeys, facts->pkey_count * sizeof(*pkeys)) != 0)
		table_drop(port); /* the SA shows a port only its own partitions */
	free(port->facts.pkeys);
	port->facts = *facts;
	port->facts.pkeys = pkeys;
	return could_ask != port_can_ask(port);
}

static bool has_port(const struct topology *topology, uint32_t id)
{
	for (size_t i = 0; i < topology->port_count; i++)
		if (topology->ports[i].id == id)
			return true;
	return false;
}

static bool is_same_place(const struct link_facts *a, const struct link_facts *b)
{
	return a->index == b->index && a->port_id == b->port_id &&
	       a->mapping.layer == b->mapping.layer && a->mapping.pkey == b->mapping.pkey &&
	       a->mapping.scope == b->mapping.scope && gid_equal(&a->source, &b->source);
}

static bool has_link(const struct topology *topology, const struct link_facts *link)
{
	for (size_t i = 0; i < topology->link_count; i++)
		if (is_same_place(&topology->links[i], link))
			return true;
	return false;
}

static bool is_in_other_partition(const struct topology *topology, const struct link_facts *link)
{
	for (size_t i = 0; i < topology->link_count; i++)
		if (topology->links[i].index == link->index)
			return topology->links[i].mapping.pkey != link->mapping.pkey;
	return false;
}

static void site_refresh(struct core *core, struct site *site)
{
	struct partition before = site->partition;
	struct verdict obstacle;

	if (site->port)
		site->partition = port_partition(&site->port->facts, site->link.mapping.pkey);
	obstacle = diagnose_link(&site->link, site->port ? &site->port->facts : NULL);
	/* The kernel drops the groups of a P_Key that vanished or moved. */
	if (before.present && (!site->partition.present || before.index != site->partition.index))
		site_reset(core, site);
	set_obstacle(core, site, &obstacle);
	if (before.full != site->partition.full) {
		site_review(core, site);
		announce(core, site);
	}
}

/* Returns whether it is a new site, which may inherit the debts of a retired one. */
static bool link_update(struct core *core, const struct link_facts *link)
{
	struct site *site;
	bool is_new, renamed;

	TAILQ_FOREACH(site, &core->sites, entry)
		if (site_is_live(site) && is_same_place(&site->link, link))
			break;
	is_new = !site;
	if (is_new)
		site = site_new(core);
	renamed = strcmp(site->link.name, link->name) != 0;
	site->link = *link;
	site->port = port_find(core, link->port_id);
	if (site->port)
		site->port_guid = gid_guid(&site->port->facts.gid);
	if (renamed)
		announce(core, site);
	return is_new;
}

void core_set_topology(struct core *core, const struct topology *topology)
{
	bool review_all = false;
	struct site *site;

	FOR_EACH_SAFE(port, &core->ports, entry)
		if (!has_port(topology, port->facts.id))
			port_remove(core, port);
	for (size_t i = 0; i < topology->port_count; i++)
		review_all |= port_update(core, &topology->ports[i]);
	TAILQ_FOREACH(site, &core->sites, entry)
		if (site_is_live(site) && !has_link(topology, &site->link)) {
			review_all = site->retired = true;
			site->changed_partition = is_in_other_partition(topology, &site->link);
		}
	for (size_t i = 0; i < topology->link_count; i++)
		review_all |= link_update(core, &topology->links[i]);
	TAILQ_FOREACH(site, &core->sites, entry)
		if (site->link.index)
			site_refresh(core, site);
	claims_select(core);
	if (review_all)
		FOR_EACH_GROUP(group, core)
			group_review(core, group);
}

void core_set_settings(struct core *core, const struct settings *settings)
{
	bool mode_changed = core->settings.mlid_mode != settings->mlid_mode;
	struct port *port;

	if (core->settings.audit_seconds != settings->audit_seconds)
		TAILQ_FOREACH(port, &core->ports, entry)
			port->audit_at = 0;
	core->settings = *settings;
	claims_select(core);
	if (mode_changed)
		FOR_EACH_GROUP(group, core)
			group_review(core, group);
}

static void site_free(struct core *core, struct site *site)
{
	query_cancel(site->readiness.query);
	core->actions->close_site(core->context, site);
	TAILQ_REMOVE(&core->sites, site, entry);
	free(site);
}

void sites_collect(struct core *core)
{
	FOR_EACH_SAFE(site, &core->sites, entry)
		if (!site->users && !site_is_live(site))
			site_free(core, site);
}

void sites_free(struct core *core)
{
	FOR_EACH_SAFE(site, &core->sites, entry)
		site_free(core, site);
	FOR_EACH_SAFE(port, &core->ports, entry) {
		FOR_EACH_SAFE(query, &port->queries, entry)
			query_cancel(query);
		port_free(core, port);
	}
}
