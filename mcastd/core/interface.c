#include "mcastd/core/interface.h"

#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/table.h"
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/readiness.h"

#include <stdio.h>

struct stand_in {
	UT_hash_handle hh;
	struct stand_in_key {
		char name[IF_NAMESIZE];
		uint16_t pkey;
	} key;
	struct interface *interface;
};

static struct interface *make_unlisted(void)
{
	struct interface *interface = allocate(1, sizeof(*interface));

	for (enum step step = 0; step < STEP_COUNT; step++) {
		TAILQ_INIT(&interface->queues[step]);
		TAILQ_INIT(&interface->urgent_queues[step]);
	}
	return interface;
}

struct interface *interface_new(struct core *core)
{
	struct interface *interface = make_unlisted();

	interface_list(core, interface);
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

static struct stand_in *stand_in_new(struct core *core, const struct stand_in_key *key)
{
	struct stand_in *stand_in = allocate(1, sizeof(*stand_in));
	struct interface *interface = stand_in->interface = make_unlisted();

	stand_in->key = *key;
	interface->stand_in = stand_in;
	memcpy(interface->link.name, key->name, sizeof(key->name));
	interface->wanted_pkey = key->pkey;
	interface->link.mapping =
		(struct mapping){ LINK_INFINIBAND, key->pkey ? key->pkey : PKEY_DEFAULT,
				  SCOPE_LINK };
	HASH_ADD(hh, core->stand_ins, key, sizeof(*key), stand_in);
	return stand_in;
}

struct interface *interface_stand_in(struct core *core, const char *name, uint16_t pkey,
				     const struct verdict *why)
{
	struct stand_in_key key = { .pkey = pkey };
	struct stand_in *stand_in;

	snprintf(key.name, sizeof(key.name), "%s", name);
	HASH_FIND(hh, core->stand_ins, &key, sizeof(key), stand_in);
	if (stand_in)
		core->stand_in_has_new_reason |=
			stand_in->interface->obstacle.reason != why->reason;
	else
		stand_in = stand_in_new(core, &key);
	stand_in->interface->obstacle = *why;
	return stand_in->interface;
}

void stand_ins_review(struct core *core)
{
	if (!core->stand_in_has_new_reason)
		return;
	core->stand_in_has_new_reason = false;
	FOR_EACH_MEMBER(member, core)
		if (member->key.interface->stand_in)
			member_review(core, member);
}

static void interface_free(struct core *core, struct interface *interface)
{
	struct stand_in *stand_in = interface->stand_in;

	query_cancel(interface->readiness.query);
	if (interface->edge)
		core->actions->close_interface(core->context, interface->edge);
	TAILQ_REMOVE(&core->interfaces, interface, entry);
	if (stand_in)
		HASH_DEL(core->stand_ins, stand_in); /* NOLINT(clang-analyzer-*): uthash */
	free(stand_in);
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
