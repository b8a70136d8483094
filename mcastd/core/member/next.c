#include "mcastd/core/member/next.h"

/* Without one, an assigned MGID may not be joined at all. */
static bool needs_proof(const struct member_state *state, const struct circumstances *now)
{
	return state->debt == DEBT_UNPROVEN && now->is_perishable;
}

static bool must_leave(const struct member_state *state, const struct circumstances *now)
{
	bool cannot_be_repaired = state->listing == LISTING_MISSING && !now->uses_sa;

	return !state_is_wanted(state, now) || state->kernel == KERNEL_MUST_REJOIN ||
	       state_turns_send_only(state, now) || cannot_be_repaired;
}

static enum event event_of_member(const struct member_state *state, const struct circumstances *now)
{
	bool is_check_void = state->listing == LISTING_CHECK_DUE && !state_is_wanted(state, now);

	if (!now->has_port)
		return EVENT_LOSS;
	if (must_leave(state, now))
		return state_is_joined(state) || is_check_void ? EVENT_UNWANTED : EVENT_NONE;
	if (state->guard != GUARD_UNSEEN)
		return EVENT_WANTED_AGAIN;
	if (state->listing == LISTING_MISSING || state->listing == LISTING_CHECK_DUE)
		return EVENT_NONE;
	if (state_turns_full(state, now))
		return EVENT_UPGRADE;
	return !state_is_joined(state) && !now->is_lent && !now->uses_sa ? EVENT_CONFIRMED
									 : EVENT_NONE;
}

/* The join state that the SA may still list comes first; a change of state follows. */
static enum event event_of_wanted(const struct member_state *state, const struct circumstances *now)
{
	if (state->debt || now->has_old_ticket || state->send_only != now->wants_full)
		return EVENT_NONE;
	return now->wants_full ? EVENT_AS_FULL : EVENT_AS_SEND_ONLY;
}

static enum event event_of_unwanted(const struct member_state *state,
				    const struct circumstances *now)
{
	if (state_has_set(state) || state->retry == RETRY_ASK_WHY ||
	    (now->has_reason && !now->is_lent))
		return EVENT_UNWANTED;
	if (!state->debt || state->is_kept)
		return EVENT_NONE;
	if (now->has_heir)
		return EVENT_DEBT_PASSED;
	return !now->has_port || (needs_proof(state, now) && !now->has_umad) ? EVENT_DEBT_ENDED
									     : EVENT_NONE;
}

static bool can_never_be_proven(const struct member_state *state, const struct circumstances *now)
{
	return needs_proof(state, now) && !state->is_lost && now->has_holds && now->has_port &&
	       !now->has_umad;
}

enum event next_event(const struct member_state *state, const struct circumstances *now)
{
	if (state_is_in_flight(state))
		return EVENT_NONE;
	if (can_never_be_proven(state, now))
		return EVENT_LOSS;
	if (state_is_member(state))
		return event_of_member(state, now);
	return state_is_wanted(state, now) ? event_of_wanted(state, now)
					   : event_of_unwanted(state, now);
}

static struct next just(enum step step)
{
	return (struct next){ .step = (uint8_t)step };
}

static struct next ask(enum question question)
{
	return (struct next){ .step = STEP_ASK, .question = (uint8_t)question };
}

static struct next send(enum step step, const struct member_state *state,
			const struct circumstances *now)
{
	return (struct next){ .step = (uint8_t)step,
			      .is_urgent = now->is_urgent && state_is_wanted(state, now) };
}

static bool must_pass_guard(const struct member_state *state, const struct circumstances *now)
{
	return now->is_guarded && now->may_hear_sa && state->guard != GUARD_PASSED;
}

static struct next join_safely(const struct member_state *state, const struct circumstances *now)
{
	/* An old ticket of a guarded MGID is a live one, so the kernel has that MGID anyway. */
	if (!must_pass_guard(state, now) || now->has_old_ticket)
		return send(STEP_JOIN, state, now);
	if (state->guard == GUARD_LISTED)
		return just(STEP_AWAIT_KERNEL);
	return ask(state->guard == GUARD_EXISTS ? QUESTION_GUARD_LISTED : QUESTION_GUARD_EXISTS);
}

static struct next step_of_member(const struct member_state *state, const struct circumstances *now)
{
	if (must_leave(state, now)) {
		if (state->is_kept)
			return just(STEP_REST);
		return must_pass_guard(state, now) ? ask(QUESTION_GUARD_LISTED) : just(STEP_LEAVE);
	}
	if (state->listing == LISTING_MISSING)
		return send(STEP_SET_OLD, state, now);
	return state_is_joined(state) || now->is_lent ? just(STEP_JOINED) : ask(QUESTION_CHECK);
}

static bool must_set(const struct member_state *state, const struct circumstances *now)
{
	return now->uses_sa && !now->is_perishable && !state_has_set(state) &&
	       (now->needs_set || state->set == SET_FOR_STATUS);
}

static struct next step_to_join(const struct member_state *state, const struct circumstances *now)
{
	switch (state->retry) {
	case RETRY_SOON:
		return just(STEP_PAUSE);
	case RETRY_NEXT_ROUND:
		return just(STEP_BACK_OFF);
	case RETRY_GATHER:
		return just(STEP_GATHER);
	case RETRY_ASK_WHY:
		return ask(QUESTION_WHY);
	default:
		break;
	}
	if (needs_proof(state, now))
		return ask(QUESTION_CHECK);
	if (now->must_yield && !now->is_perishable && !state_has_set(state))
		return just(STEP_YIELD);
	if (!must_set(state, now))
		return join_safely(state, now);
	if (now->needs_mlid)
		return just(STEP_PLACE);
	return send(now->was_joined ? STEP_SET_OLD : STEP_SET_NEW, state, now);
}

/*
 * A umad Delete would cut off every program on the port, so a debt is paid by joining and leaving
 * through rdma_cm, once an interface can. A program keeps its groups when their interface goes,
 * and its join in flight outlasts a move of the P_Key, so only a missing P_Key allows the Delete.
 */
static struct next step_to_pay_debt(const struct member_state *state,
				    const struct circumstances *now)
{
	/* An assigned MGID may by now be a program's in another partition. */
	bool may_delete = now->lacks_pkey && !now->has_holds && !now->is_perishable;

	if (may_delete ? !now->can_ask : now->is_blocked)
		return just(STEP_REST);
	if (state->retry == RETRY_SOON)
		return just(STEP_PAUSE);
	if (may_delete)
		return ask(QUESTION_DELETE);
	if (state->retry == RETRY_NEXT_ROUND)
		return just(STEP_BACK_OFF);
	if (state->debt == DEBT_UNPROVEN && (now->is_perishable || now->uses_sa))
		return ask(QUESTION_CHECK);
	return join_safely(state, now);
}

struct next next_step(const struct member_state *state, const struct circumstances *now)
{
	if (state->is_asking)
		return just(STEP_ASKING);
	if (state_is_in_flight(state))
		return just(state->kernel == KERNEL_JOINING ? STEP_JOINING : STEP_LEAVING);
	if (state_is_member(state))
		return step_of_member(state, now);
	if (state_is_wanted(state, now))
		return step_to_join(state, now);
	return state->debt && !state->is_kept ? step_to_pay_debt(state, now) : just(STEP_REST);
}
