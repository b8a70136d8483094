#include "mcastd/core/member/check.h"

#include "lib/text.h"

static bool is_in_range(const struct member_state *state)
{
	return state->kernel <= KERNEL_LEAVING && state->listing <= LISTING_MISSING &&
	       state->debt <= DEBT_UNPROVEN && state->set <= SET_UNANSWERED &&
	       state->guard <= GUARD_PASSED && state->retry <= RETRY_ASK_WHY;
}

const char *state_fault(const struct member_state *state, const struct circumstances *now)
{
	bool is_member = state_is_member(state);
	bool kernel_is_busy = state->kernel == KERNEL_JOINING || state->kernel == KERNEL_LEAVING;

	if (!is_in_range(state))
		return "each field has one of its values";
	if (state->listing && !is_member)
		return "only a member is listed";
	if (state->kernel == KERNEL_MUST_REJOIN && state->listing != LISTING_MISSING &&
	    state->listing)
		return "only a repair finds a group replaced";
	if (state->is_asking && kernel_is_busy)
		return "one request is in flight at a time";
	if (state->retry && state->kernel)
		return "only what the kernel lacks is tried again";
	if (state_has_set(state) && (is_member || state->kernel == KERNEL_LEAVING))
		return "a Set is done only for the coming join";
	if (state->debt && now->is_roce)
		return "RoCE has no SA to owe";
	if (!now->is_perishable && state->is_lost)
		return "only an assigned MGID is lost";
	if (state->listing == LISTING_MISSING && now->is_perishable)
		return "an assigned MGID is not repaired";
	if (state->guard && !now->is_guarded)
		return "only a link-local assigned MGID is guarded";
	if (state->is_kept && !now->is_lent)
		return "only a job keeps a membership";
	return NULL;
}

#define NAME_OF(value, ...) name_of(value, (const char *[]){ __VA_ARGS__, NULL })

static const char *name_of(unsigned value, const char *const *names)
{
	for (; value && *names; value--)
		names++;
	return *names ? *names : " ?";
}

struct state_text state_format(const struct member_state *state)
{
	struct state_text out = { "" };

	text_append(out.text, sizeof(out.text), "%s%s%s%s%s%s%s%s%s%s",
		    NAME_OF(state->kernel, "none", "joining", "member", "must-rejoin", "leaving"),
		    NAME_OF(state->listing, "", " check-due", " confirmed", " missing"),
		    NAME_OF(state->debt, "", " debt", " unproven-debt"),
		    NAME_OF(state->set, "", " set-for-status", " set-granted", " set-refused",
			    " set-no-mlid-left", " set-unanswered"),
		    NAME_OF(state->guard, "", " guard-exists", " guard-listed", " guard-passed"),
		    NAME_OF(state->retry, "", " retry-soon", " retry-next-round", " retry-gather",
			    " retry-ask-why"),
		    state->send_only ? " send-only" : "", state->is_asking ? " asking" : "",
		    state->is_lost ? " lost" : "", state->is_kept ? " kept" : "");
	return out;
}

const char *step_name(enum step step)
{
	return NAME_OF(step, "rest", "joined", "back-off", "pause", "await-kernel", "yield",
		       "place", "set-old", "ask", "join", "set-new", "gather", "leave", "asking",
		       "joining", "leaving");
}

#define EVENT_CAUSE(name, cause) [EVENT_##name] = (cause),

const char *event_cause(enum event event)
{
	static const char *const causes[EVENT_COUNT] = { EVENTS(EVENT_CAUSE) };

	return causes[event];
}
