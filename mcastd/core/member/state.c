#include "mcastd/core/member/state.h"

#define SILENT_SETS_MAX 2

static void reopen_set(struct member_state *state)
{
	if (state_has_set(state))
		state->set = SET_OPEN;
}

static void forget_question(struct member_state *state)
{
	if (state->retry == RETRY_ASK_WHY)
		state->retry = RETRY_NONE;
}

static void doubt_debt(struct member_state *state)
{
	if (state->debt)
		state->debt = DEBT_UNPROVEN;
}

static void owe(struct member_state *state, const struct circumstances *now)
{
	if (!state->debt && !now->is_roce)
		state->debt = DEBT_DUE;
}

static void end_membership(struct member_state *state, enum kernel kernel)
{
	state->kernel = (uint8_t)kernel;
	state->listing = LISTING_UNCONFIRMED;
	state->guard = GUARD_UNSEEN;
}

static unsigned unconfirm(struct member_state *state)
{
	bool was_joined = state_is_joined(state);

	state->listing = LISTING_UNCONFIRMED;
	return was_joined ? EFFECT_BEGIN_OUTAGE : 0;
}

/* A lost join stays in the kernel's tree until it is dropped. */
static unsigned drop_if_guarded(const struct circumstances *now)
{
	return now->is_guarded ? EFFECT_DROP_OLD_TICKET | EFFECT_NOTE_END : 0;
}

static unsigned lose(struct member_state *state, const struct circumstances *now)
{
	unsigned effects = unconfirm(state) | EFFECT_SET_TICKET_ASIDE | EFFECT_NOTE_END;

	end_membership(state, KERNEL_NONE);
	reopen_set(state);
	forget_question(state);
	owe(state, now);
	doubt_debt(state);
	state->is_lost |= now->is_perishable;
	return effects | EFFECT_OUTDATE_QUERY | (now->is_perishable ? EFFECT_STORE : 0);
}

/* The kernel sends a join in flight again, which for an assigned MGID would be a blind retry. */
static bool is_lost_by_reset(const struct member_state *state, const struct circumstances *now)
{
	bool may_be_in_use = now->is_lent || (now->was_joined && now->has_holds);

	if (state_is_member(state) || !now->is_perishable)
		return state_is_member(state);
	return state->kernel == KERNEL_JOINING || (may_be_in_use && !state->is_lost);
}

static unsigned reset(struct member_state *state, const struct circumstances *now)
{
	unsigned effects = EFFECT_OUTDATE_QUERY | drop_if_guarded(now);

	if (state->kernel == KERNEL_LEAVING) {
		state->kernel = KERNEL_NONE;
		owe(state, now); /* the kernel may have dropped the leave */
	} else if (is_lost_by_reset(state, now)) {
		effects |= lose(state, now);
	}
	state->guard = GUARD_UNSEEN;
	doubt_debt(state);
	if (state_is_in_flight(state))
		return effects;
	reopen_set(state);
	state->attempts = 0;
	if (state->retry != RETRY_ASK_WHY)
		state->retry = RETRY_NONE;
	return effects | EFFECT_CLEAR_VERDICT | EFFECT_REQUEUE;
}

static unsigned become_member(struct member_state *state, enum listing listing,
			      const struct circumstances *now)
{
	/* A join that outlived its group makes the kernel answer without asking the SA. */
	bool may_be_unpaid = state->debt && now->is_perishable && now->has_old_ticket &&
			     !state_is_wanted(state, now);

	state->kernel = KERNEL_MEMBER;
	state->listing = (uint8_t)listing;
	state->guard = GUARD_UNSEEN;
	state->debt = may_be_unpaid ? DEBT_UNPROVEN : DEBT_NONE;
	state->cache_is_old = false;
	reopen_set(state);
	return EFFECT_DROP_OLD_TICKET;
}

static unsigned leave(struct member_state *state, const struct circumstances *now)
{
	bool is_lost = now->is_lent || (now->is_perishable && now->has_holds);

	end_membership(state, KERNEL_LEAVING);
	doubt_debt(state);
	state->is_lost |= is_lost;
	return EFFECT_DROP_OLD_TICKET | EFFECT_DROP_TICKET | (is_lost ? EFFECT_STORE : 0);
}

/* The old join stays until the new one stands. A reset may leave its state at the SA. */
static unsigned upgrade(struct member_state *state, const struct circumstances *now)
{
	end_membership(state, KERNEL_NONE);
	owe(state, now);
	state->send_only = false;
	state->set = SET_GRANTED;
	return EFFECT_SET_TICKET_ASIDE | EFFECT_UPDATE_STORED;
}

/* What is about to be left or joined anew is not shown, and does not count as a generation. */
static unsigned confirm(struct member_state *state, const struct circumstances *now)
{
	state->attempts = 0;
	if (!state_is_wanted(state, now) || state_turns_full(state, now) ||
	    state_turns_send_only(state, now))
		return unconfirm(state);
	state->listing = LISTING_CONFIRMED;
	return EFFECT_CONFIRM | EFFECT_CLEAR_VERDICT;
}

static unsigned unwant(struct member_state *state, const struct circumstances *now)
{
	if (state_is_member(state))
		return unconfirm(state) && now->has_holds && !now->is_wanted ? EFFECT_BEGIN_OUTAGE
									     : 0;
	reopen_set(state);
	forget_question(state);
	return now->is_lent ? 0 : EFFECT_CLEAR_VERDICT;
}

static unsigned retry_by(struct member_state *state, enum retry retry)
{
	state->retry = (uint8_t)retry;
	return 0;
}

static unsigned apply_to_set(struct member_state *state, enum event event,
			     const struct circumstances *now)
{
	switch (event) {
	case EVENT_SET_SENT:
		owe(state,
		    now); /* even as a member: the kernel leaves only what the SA has shown it */
		break;
	case EVENT_SET_GRANTED:
		state->set = SET_GRANTED;
		break;
	case EVENT_SET_REFUSED:
		state->set = SET_REFUSED;
		break;
	case EVENT_SET_NO_MLID_LEFT:
		state->set = SET_NO_MLID_LEFT;
		break;
	case EVENT_SET_UNDONE:
		reopen_set(state);
		break;
	case EVENT_SET_SKIPPED:
		state->set = SET_UNANSWERED;
		break;
	default:
		if (++state->attempts >= SILENT_SETS_MAX)
			state->set = SET_UNANSWERED;
	}
	return 0;
}

static unsigned apply_to_retry(struct member_state *state, enum event event)
{
	switch (event) {
	case EVENT_PAUSE:
		state->attempts++;
		return retry_by(state, RETRY_SOON);
	case EVENT_WAIT_FOR_NEWS:
		return retry_by(state, RETRY_SOON);
	case EVENT_BACK_OFF:
		return retry_by(state, RETRY_NEXT_ROUND);
	case EVENT_NOT_LISTED:
		state->set = SET_UNANSWERED;
		return retry_by(state, RETRY_GATHER);
	case EVENT_GATHER:
		return retry_by(state, RETRY_GATHER);
	case EVENT_ASK_WHY:
		return retry_by(state, RETRY_ASK_WHY);
	case EVENT_RETRY_FOR_STATUS:
		state->set = SET_FOR_STATUS;
		return retry_by(state, RETRY_NONE);
	case EVENT_CAUSE_GONE:
		state->attempts = 0;
		reopen_set(state);
		return retry_by(state, RETRY_NONE) | EFFECT_CLEAR_VERDICT;
	default:
		if (state->retry == RETRY_NEXT_ROUND || state_has_set(state))
			state->set = SET_OPEN;
		return retry_by(state, RETRY_NONE);
	}
}

static unsigned apply_to_debt(struct member_state *state, enum event event,
			      const struct circumstances *now)
{
	switch (event) {
	case EVENT_MAY_BE_LISTED:
		owe(state, now);
		return 0;
	case EVENT_DEBT_DOUBTED:
		doubt_debt(state);
		state->guard = GUARD_UNSEEN;
		return 0;
	case EVENT_DEBT_PROVEN:
		state->debt = DEBT_DUE;
		return 0;
	default:
		state->debt = DEBT_NONE;
		state->guard = GUARD_UNSEEN;
		return event == EVENT_DEBT_PASSED ? EFFECT_PASS_DEBT : EFFECT_NOTE_END;
	}
}

static unsigned apply_to_loan(struct member_state *state, enum event event)
{
	switch (event) {
	case EVENT_LENT:
		state->is_lost = false;
		state->attempts = 0;
		state->debt = state->debt ? DEBT_DUE : DEBT_NONE;
		state->guard = GUARD_UNSEEN;
		return retry_by(state, RETRY_NONE) | EFFECT_STORE;
	case EVENT_DISOWNED:
		state->is_lost = true;
		state->guard = GUARD_UNSEEN;
		return unconfirm(state) | EFFECT_OUTDATE_QUERY;
	default:
		state->is_kept = event == EVENT_KEPT;
		return 0;
	}
}

static unsigned start_afresh(struct member_state *state, const struct circumstances *now)
{
	*state = (struct member_state){ .send_only = state->send_only,
					.is_kept = state->is_kept && now->is_lent,
					.next = state->next };
	return lose(state, now) | drop_if_guarded(now) | EFFECT_CLEAR_VERDICT;
}

unsigned state_apply(struct member_state *state, enum event event, const struct circumstances *now)
{
	switch (event) {
	case EVENT_VOUCHED:
		state->is_lost = false;
		state->debt = state->debt ? DEBT_DUE : DEBT_NONE;
		return 0;
	case EVENT_RESTORED:
		owe(state, now);
		doubt_debt(state);
		return EFFECT_REQUEUE;
	case EVENT_MARKED_LOST:
		state->is_lost = true;
		return 0;
	case EVENT_UNWANTED:
		return unwant(state, now);
	case EVENT_WANTED_AGAIN:
		state->guard = GUARD_UNSEEN;
		return 0;
	case EVENT_AS_FULL:
	case EVENT_AS_SEND_ONLY:
		state->send_only = event == EVENT_AS_SEND_ONLY;
		return EFFECT_UPDATE_STORED;
	case EVENT_UPGRADE:
		return upgrade(state, now);
	case EVENT_RESET:
		return reset(state, now);
	case EVENT_LOSS:
		return lose(state, now) | drop_if_guarded(now);
	case EVENT_NOT_REPEATED:
		return lose(state, now);
	case EVENT_MISSING:
		state->listing = LISTING_MISSING;
		return EFFECT_BEGIN_OUTAGE;
	case EVENT_REPLACED:
		state->kernel = KERNEL_MUST_REJOIN;
		state->cache_is_old = true;
		return 0;
	case EVENT_CONFIRMED:
		return confirm(state, now);
	case EVENT_ASKED:
	case EVENT_ANSWERED:
		state->is_asking = event == EVENT_ASKED;
		return 0;
	case EVENT_JOIN_SENT:
		state->kernel = KERNEL_JOINING;
		return 0;
	case EVENT_JOINED:
		return become_member(state, LISTING_UNCONFIRMED, now);
	case EVENT_JOINED_UNCHECKED:
		return become_member(state, LISTING_CHECK_DUE, now);
	case EVENT_JOIN_FAILED:
		end_membership(state, KERNEL_NONE);
		return EFFECT_DROP_TICKET;
	case EVENT_OLD_JOIN_LOST:
		return drop_if_guarded(now);
	case EVENT_LEAVE_SENT:
		return leave(state, now);
	case EVENT_LEAVE_DONE:
		state->kernel = KERNEL_NONE;
		return 0;
	case EVENT_GUARD_SAW_GROUP:
		state->guard = GUARD_EXISTS;
		return 0;
	case EVENT_GUARD_SAW_PORT:
		state->guard = state_is_member(state) ? GUARD_PASSED : GUARD_LISTED;
		return 0;
	case EVENT_GUARD_PASSED:
		state->guard = GUARD_PASSED;
		return 0;
	case EVENT_SET_SENT ... EVENT_SET_SILENT:
		return apply_to_set(state, event, now);
	case EVENT_MAY_BE_LISTED ... EVENT_DEBT_PASSED:
		return apply_to_debt(state, event, now);
	case EVENT_PAUSE ... EVENT_CAUSE_GONE:
		return apply_to_retry(state, event);
	case EVENT_LENT ... EVENT_RELEASED:
		return apply_to_loan(state, event);
	case EVENT_AFRESH:
		return start_afresh(state, now);
	case EVENT_NONE:
	case EVENT_COUNT:
		break;
	}
	return 0;
}

/* A wait after a failure ends when something else has to be done. */
void state_enter(struct member_state *state, struct next next)
{
	static const uint8_t waits[] = {
		[RETRY_SOON] = STEP_PAUSE,
		[RETRY_NEXT_ROUND] = STEP_BACK_OFF,
		[RETRY_GATHER] = STEP_GATHER,
	};

	if (state->retry != RETRY_ASK_WHY && waits[state->retry] != next.step)
		state->retry = RETRY_NONE;
	state->next = next;
}
