#include "mcastd/core/holds/roll.h"

#include <utlist.h>

static bool are_alike(const struct hold *a, const struct hold *b)
{
	const struct identity *one = &a->holder->identity, *other = &b->holder->identity;

	return a->selection == b->selection && one->kind == other->kind && one->uid == other->uid &&
	       !address_compare(&a->address, &b->address) &&
	       !strcmp(one->name ? one->name : "", other->name ? other->name : "");
}

bool roll_has_user(const struct membership *member, uint32_t uid)
{
	if (member)
		FOR_EACH_DISTINCT_HOLD(hold, member)
			if (hold->holder->account && hold->holder->identity.uid == uid)
				return true;
	return false;
}

/* Either list has them all. The holder's is a little quicker, since it lies together in memory. */
struct hold *roll_search(const struct membership *member, const struct holder *holder,
			 hold_test *passes, const void *context)
{
	struct hold *own;

	if (!member || !holder)
		return NULL;
	if (holder->hold_count < 4 * (size_t)member->hold_count) {
		TAILQ_FOREACH(own, &holder->holds, entry)
			if (own->member == member && passes(own, context))
				break;
		return own;
	}
	FOR_EACH_HOLD(hold, member)
		if (hold->holder == holder && passes(hold, context))
			return hold;
	return NULL;
}

/* Without NEXT, at the end. */
static void insert_before(struct membership *member, struct hold *next, struct hold *hold)
{
	DL_PREPEND_ELEM2(member->holds, next, hold, previous_of_member, next_of_member);
}

static void take_out(struct membership *member, struct hold *hold)
{
	DL_DELETE2(member->holds, hold, previous_of_member, next_of_member);
}

static bool is_other(const struct hold *hold, const void *own)
{
	return hold != own;
}

void roll_add(struct membership *member, struct hold *hold)
{
	struct hold *sibling = roll_search(member, hold->holder, is_other, hold);
	struct account *account = hold->holder->account;
	struct hold *next = member->holds;

	if (sibling)
		sibling->may_have_sibling = hold->may_have_sibling = true;
	if (account)
		account->groups += !roll_has_user(member, account->uid);
	while (next && !next->is_echo && !are_alike(next, hold))
		next = next->next_of_member;
	hold->is_echo = next && !next->is_echo;
	hold->member = member;
	insert_before(member, hold->is_echo ? NULL : next, hold);
	member->hold_count++;
}

static void hand_on_place(struct hold *hold)
{
	struct hold *echo = hold->next_of_member;

	while (echo && !(echo->is_echo && are_alike(echo, hold)))
		echo = echo->next_of_member;
	if (!echo)
		return;
	take_out(hold->member, echo);
	insert_before(hold->member, hold, echo);
	echo->is_echo = false;
}

void roll_remove(struct hold *hold)
{
	struct account *account = hold->holder->account;
	struct membership *member = hold->member;

	if (!hold->is_echo)
		hand_on_place(hold);
	take_out(member, hold);
	member->hold_count--;
	if (account)
		account->groups -= !roll_has_user(member, account->uid);
}
