#include "mcastd/core/interface.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/readiness.h"

#include <stdio.h>

struct interface *interface_new(struct core *core)
{
	struct interface *interface = allocate(1, sizeof(*interface));

	for (enum step step = 0; step < STEP_COUNT; step++) {
		TAILQ_INIT(&interface->queues[step]);
		TAILQ_INIT(&interface->urgent_queues[step]);
	}
	TAILQ_INSERT_TAIL(&core->interfaces, interface, entry);
	return interface;
}

void interface_set_obstacle(struct core *core, struct interface *interface,
			    const struct verdict *obstacle)
{
	if (verdict_equal(&interface->obstacle, obstacle))
		return;
	interface->obstacle = *obstacle;
	readiness_reset(interface);
	interface_review(core, interface);
}

struct interface *interface_stand_in(struct core *core, const char *name, uint16_t pkey,
				     const struct verdict *why)
{
	struct interface *interface;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		if (!interface->link.index && interface->wanted_pkey == pkey &&
		    !strcmp(interface->link.name, name))
			break;
	if (!interface) {
		interface = interface_new(core);
		snprintf(interface->link.name, sizeof(interface->link.name), "%s", name);
		interface->wanted_pkey = pkey;
		interface->link.mapping =
			(struct mapping){ LINK_INFINIBAND, pkey ? pkey : PKEY_DEFAULT, SCOPE_LINK };
	}
	interface_set_obstacle(core, interface, why);
	return interface;
}

static void interface_free(struct core *core, struct interface *interface)
{
	query_cancel(interface->readiness.query);
	if (interface->edge)
		core->actions->close_interface(core->context, interface->edge);
	TAILQ_REMOVE(&core->interfaces, interface, entry);
	free(interface);
}

void interfaces_collect(struct core *core)
{
	FOR_EACH_SAFE(interface, &core->interfaces, entry)
		if (!interface->users && !interface_is_live(interface))
			interface_free(core, interface);
}

void interfaces_free(struct core *core)
{
	FOR_EACH_SAFE(interface, &core->interfaces, entry)
		interface_free(core, interface);
}
