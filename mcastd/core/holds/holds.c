#include "mcastd/core/holds/holds.h"

#include "mcastd/core/holds/choice.h"
#include "mcastd/core/interface.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"

#include <stdio.h>

#define LABEL_SIZE (JOB_NAME_MAX + 1024)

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

	TAILQ_FOREACH(selection, &core->selections, entry)
		if (terms_equal(&selection->terms, terms))
			break;
	if (!selection) {
		selection = allocate(1, sizeof(*selection));
		selection->terms = *terms;
		selection->interface = select_interface(core, selection);
		selection->interface->users++;
		TAILQ_INSERT_TAIL(&core->selections, selection, entry);
	}
	selection->users++;
	return selection;
}

void selection_release(struct core *core, struct selection *selection)
{
	if (--selection->users)
		return;
	selection->interface->users--;
	TAILQ_REMOVE(&core->selections, selection, entry);
	free(selection);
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

static void holds_changed(struct core *core, struct membership *member)
{
	if (member->holds)
		feed_touch(core, member);
	member_review(core, member);
}

static void start_history(struct core *core, struct membership *member,
			  const struct membership *predecessor)
{
	bool was_lost = member->state.is_lost;

	if (predecessor)
		history_inherit(member, &predecessor->history);
	if (!predecessor || state_is_joined(&predecessor->state))
		member->history.lost_at = predecessor ? core->now : 0;
	if (member->assignment) {
		if (predecessor)
			assignment_inherit(member->assignment, predecessor->assignment);
		return;
	}
	if (!member_is_perishable(member))
		return;
	/* Whoever asks for an assigned MGID anew vouches for it. It does not survive a move. */
	if (!predecessor)
		member->history.confirmed_mlid = 0;
	if (predecessor && (predecessor->state.is_lost || predecessor->history.generation))
		member_change(core, member, EVENT_MARKED_LOST);
	else
		member_change(core, member, EVENT_VOUCHED);
	if (member->state.is_lost != was_lost)
		member_store(core, member);
}

static void attach(struct core *core, struct hold *hold, const struct membership *predecessor)
{
	struct membership_key key = selection_key(hold->selection, &hold->address);
	struct membership *member = member_get(core, &key);
	struct hold **end = &member->holds;
	bool asks_to_own = hold->selection->terms.job == JOB_ASSIGNED;

	if (key.is_job_assigned)
		assignment_get(core, member);
	if (!member->holds) {
		member->address = hold->address;
		start_history(core, member, predecessor);
	} else if (predecessor) {
		history_merge(&member->history, &predecessor->history,
			      state_is_joined(&member->state));
	}
	while (*end)
		end = &(*end)->next_of_member;
	*end = hold;
	hold->next_of_member = NULL;
	hold->member = member;
	if ((predecessor || member->holds == hold) &&
	    (member->history.generation || (predecessor && member->state.is_lost)))
		member_store(core, member);
	if (member->assignment && (asks_to_own || (member->holds == hold && !predecessor)))
		assignment_set_role(core, member->assignment, asks_to_own);
	holds_changed(core, member);
}

static void unlink_from_member(struct hold *hold)
{
	struct hold **place = &hold->member->holds;

	while (*place != hold)
		place = &(*place)->next_of_member;
	*place = hold->next_of_member;
}

void selections_update(struct core *core)
{
	struct selection *selection;
	struct hold *hold;
	bool moved = false;

	TAILQ_FOREACH(selection, &core->selections, entry) {
		struct interface *interface = select_interface(core, selection);

		moved |= interface != selection->interface;
		selection->interface->users--;
		selection->interface = interface;
		selection->interface->users++;
	}
	if (!moved)
		return;
	FOR_EACH_HOLDER(holder, core)
		TAILQ_FOREACH(hold, &holder->holds, entry) {
			struct membership *old = hold->member;

			if (old->key.interface == hold->selection->interface)
				continue;
			unlink_from_member(hold);
			attach(core, hold, old);
			holds_changed(core, old);
		}
}

static void format_label(const struct identity *who, char label[LABEL_SIZE])
{
	label[0] = '\0';
	if (who->kind == HOLDER_CONFIG)
		text_append(label, LABEL_SIZE, "config");
	else if (who->kind == HOLDER_PROBES)
		text_append(label, LABEL_SIZE, "probes");
	else if (who->kind == HOLDER_PROCESS)
		text_append(label, LABEL_SIZE, "process:%u:%d", who->uid, who->pid);
	else
		text_append(label, LABEL_SIZE, "%s:%u", who->kind == HOLDER_JOB ? "job" : "user",
			    who->uid);
	if (who->name)
		text_append(label, LABEL_SIZE, ":%s", who->name);
}

struct holder *holder_find(const struct core *core, const struct identity *identity)
{
	struct holder *holder;
	char label[LABEL_SIZE];

	format_label(identity, label);
	HASH_FIND_STR(core->holders, label, holder);
	return holder;
}

struct holder *holder_get(struct core *core, const struct identity *identity)
{
	struct holder *holder = holder_find(core, identity);
	char label[LABEL_SIZE];

	if (holder)
		return holder;
	format_label(identity, label);
	holder = allocate(1, sizeof(*holder));
	holder->label = copy_text(label);
	holder->identity = *identity;
	if (identity->name)
		holder->identity.name = holder->label + strlen(label) - strlen(identity->name);
	holder->process.pid = identity->pid;
	holder->expires_at = NEVER;
	TAILQ_INIT(&holder->holds);
	HASH_ADD_KEYPTR(hh, core->holders, holder->label, strlen(label), holder);
	return holder;
}

void holder_expire_at(struct core *core, struct holder *holder, usec when)
{
	holder->expires_at = when;
	core->next_expiry = smaller(core->next_expiry, when);
}

static void holder_free(struct core *core, struct holder *holder)
{
	if (core->actions->close_holder)
		core->actions->close_holder(core->context, holder, &holder->process);
	HASH_DEL(core->holders, holder); /* NOLINT(clang-analyzer-*): it cannot follow uthash */
	free(holder->label);
	free(holder);
}

void holder_tidy(struct core *core, struct holder *holder)
{
	if (holder && TAILQ_EMPTY(&holder->holds))
		holder_free(core, holder);
}

void core_drop_holder(struct core *core, struct holder *holder)
{
	FOR_EACH_SAFE(hold, &holder->holds, entry)
		hold_drop(core, hold);
	holder_free(core, holder);
}

bool holder_watch(struct core *core, struct holder *holder, struct cause *cause)
{
	return holder->identity.kind != HOLDER_PROCESS || holder->process.edge ||
	       core->actions->watch_process(core->context, holder, &holder->process, cause);
}

void holders_expire(struct core *core)
{
	if (!core_is_due(core, core->next_expiry))
		return;
	core->next_expiry = NEVER;
	core->moves++;
	FOR_EACH_HOLDER(holder, core) {
		if (holder->expires_at <= core->now)
			core_drop_holder(core, holder);
		else
			core->next_expiry = smaller(core->next_expiry, holder->expires_at);
	}
}

struct hold *hold_find(const struct core *core, const struct holder *holder,
		       const struct selection *selection, const struct address *address)
{
	const struct membership *member = selection_member(core, selection, address);

	if (member)
		FOR_EACH_HOLD(hold, member)
			if (hold->holder == holder && hold->selection == selection)
				return hold;
	return NULL;
}

struct hold *hold_get(struct core *core, struct holder *holder, struct selection *selection,
		      const struct address *address, unsigned index)
{
	struct hold *hold = hold_find(core, holder, selection, address);

	if (hold)
		return hold;
	hold = allocate(1, sizeof(*hold));
	hold->holder = holder;
	hold->selection = selection;
	hold->address = *address;
	hold->index = (uint8_t)index;
	hold->provisional = true;
	selection->users++;
	TAILQ_INSERT_TAIL(&holder->holds, hold, entry);
	attach(core, hold, NULL);
	return hold;
}

static void hold_free(struct core *core, struct hold *hold)
{
	TAILQ_REMOVE(&hold->holder->holds, hold, entry);
	selection_release(core, hold->selection);
	free(hold);
}

void hold_drop(struct core *core, struct hold *hold)
{
	struct membership *member = hold->member;

	unlink_from_member(hold);
	hold_free(core, hold);
	holds_changed(core, member);
}

void holds_free(struct core *core)
{
	FOR_EACH_HOLDER(holder, core) {
		FOR_EACH_SAFE(hold, &holder->holds, entry)
			hold_free(core, hold);
		holder_free(core, holder);
	}
}
