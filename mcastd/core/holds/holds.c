#include "mcastd/core/holds/holds.h"

#include "mcastd/core/holds/roll.h"
#include "mcastd/core/jobs/assigned.h"
#include "mcastd/core/member/apply.h"
#include "mcastd/core/member/feed.h"
#include "mcastd/core/member/history.h"
#include "mcastd/core/member/table.h"

static void holds_changed(struct core *core, struct membership *member)
{
	if (member->holds)
		feed_touch_holds(core, member);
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
	bool is_first = !member->holds;
	bool asks_to_own = hold->selection->terms.job == JOB_ASSIGNED;

	if (key.is_job_assigned)
		assignment_get(core, member);
	if (is_first) {
		member->address = hold->address;
		start_history(core, member, predecessor);
	} else if (predecessor) {
		history_merge(&member->history, &predecessor->history,
			      state_is_joined(&member->state));
	}
	roll_add(member, hold);
	feed_tell_followers(core, hold->holder);
	if ((predecessor || is_first) &&
	    (member->history.generation || (predecessor && member->state.is_lost)))
		member_store(core, member);
	if (member->assignment && (asks_to_own || (is_first && !predecessor)))
		assignment_set_role(core, member->assignment, asks_to_own);
	holds_changed(core, member);
}

void selections_update(struct core *core)
{
	struct hold *hold;

	if (!selections_choose_again(core))
		return;
	FOR_EACH_HOLDER(holder, core)
		TAILQ_FOREACH(hold, &holder->holds, entry) {
			struct membership *old = hold->member;

			if (old->key.interface == hold->selection->interface)
				continue;
			roll_remove(hold);
			attach(core, hold, old);
			holds_changed(core, old);
		}
}

void core_drop_holder(struct core *core, struct holder *holder)
{
	FOR_EACH_SAFE(hold, &holder->holds, entry)
		hold_drop(core, hold);
	holder_tidy(core, holder);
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

static bool has_selection(const struct hold *hold, const void *selection)
{
	return hold->selection == selection;
}

struct hold *hold_find(const struct core *core, const struct holder *holder,
		       const struct selection *selection, const struct address *address)
{
	return roll_search(selection_member(core, selection, address), holder, has_selection,
			   selection);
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
	holder->hold_count++;
	attach(core, hold, NULL);
	return hold;
}

static void hold_free(struct core *core, struct hold *hold)
{
	TAILQ_REMOVE(&hold->holder->holds, hold, entry);
	hold->holder->hold_count--;
	selection_release(core, hold->selection);
	free(hold);
}

void hold_drop(struct core *core, struct hold *hold)
{
	struct membership *member = hold->member;

	feed_tell_followers(core, hold->holder);
	roll_remove(hold);
	hold_free(core, hold);
	holds_changed(core, member);
}

void holds_free(struct core *core)
{
	FOR_EACH_HOLDER(holder, core) {
		FOR_EACH_SAFE(hold, &holder->holds, entry)
			hold_free(core, hold);
		holder_tidy(core, holder);
	}
}
