#include "mcastd/core/holds/selection.h"

#include "mcastd/core/holds/choice.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/member/table.h"

static struct interface *select_interface(struct core *core, const struct selection *selection)
{
	struct choice choice = choose_interface(core, &selection->terms, selection->interface);

	if (choice.kind == CHOICE_FOUND)
		return choice.interface;
	return interface_stand_in(core, choice.name, selection->terms.pkey, &choice.why);
}

struct selection *selection_get(struct core *core, const struct terms *terms)
{
	struct selection *selection;
	struct terms key;

	terms_normalise(&key, terms);
	HASH_FIND(hh, core->selections, &key, sizeof(key), selection);
	if (!selection) {
		selection = allocate(1, sizeof(*selection));
		terms_normalise(&selection->terms, terms);
		selection->interface = select_interface(core, selection);
		selection->interface->users++;
		HASH_ADD(hh, core->selections, terms, sizeof(key), selection);
	}
	selection->users++;
	return selection;
}

void selection_release(struct core *core, struct selection *selection)
{
	if (--selection->users)
		return;
	interface_release(core, selection->interface);
	HASH_DEL(core->selections, selection); /* NOLINT(clang-analyzer-*): uthash */
	free(selection);
}

bool selections_choose_again(struct core *core)
{
	bool moved = false;

	for (struct selection *each = core->selections; each; each = each->hh.next) {
		struct interface *interface = select_interface(core, each);

		moved |= interface != each->interface;
		interface->users++;
		interface_release(core, each->interface);
		each->interface = interface;
	}
	stand_ins_review(core);
	return moved;
}

struct membership_key selection_key(const struct selection *selection,
				    const struct address *address)
{
	const struct mapping *mapping = &selection->interface->link.mapping;
	enum space space = address_space(address, selection->terms.space, mapping->layer);
	bool assigned = job_kind_is_assigned(selection->terms.job);
	struct gid mgid = assigned ? address->value : mgid_map(address, space, mapping);

	/* Such an MGID cannot be created, and a live one may be a stranger's. */
	if (selection->terms.mlid && mgid_is_link_assigned(&mgid)) {
		mgid = mgid_carrier(mapping->pkey, selection->terms.mlid);
		space = SPACE_UDP;
	}
	return (struct membership_key){
		.interface = selection->interface,
		.mgid = mgid,
		.space = space,
		.is_job_assigned = assigned,
	};
}

struct membership *selection_member(const struct core *core, const struct selection *selection,
				    const struct address *address)
{
	struct membership_key key = selection_key(selection, address);

	return member_find(core, &key);
}
