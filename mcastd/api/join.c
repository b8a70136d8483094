/* Join: each group is kept or withdrawn on its own, and reported as soon as it is its turn. */
#include "mcastd/api/group_json.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/request.h"

static bool is_settled_at(const struct call *call, struct place at)
{
	return request_is_settled(call, request_hold_at(call, at));
}

/* Looking a step ahead saves a message for each group of a long request. */
static bool has_results(struct call *call)
{
	const struct request *request = call->state;
	struct place last = request->next, at = last;

	if (!is_settled_at(call, at))
		return false;
	for (int i = 0; i < ITEMS_A_STEP && at.part < request->part_count; i++) {
		last = at;
		request_advance(request, &at);
	}
	return is_settled_at(call, last);
}

static void send_results(struct call *call)
{
	struct request *request = call->state;

	for (int i = 0; i < ITEMS_A_STEP && request->next.part < request->part_count; i++) {
		const struct hold *hold = request_hold_at(call, request->next);
		bool keep = false;

		if (call_is_full(call) || !request_is_settled(call, hold))
			break;
		if (hold) {
			struct status status = request_last_status(call, hold);

			keep = request->no_wait || status.state == STATE_JOINED;
			hold_json(call_item(call), hold, status, !keep);
		} else {
			struct address address = request_address(request, request->next);

			dropped_hold_json(call_item(call),
					  request->parts[request->next.part].selection, &address);
		}
		request_settle_next(call, keep);
	}
	if (request->next.part < request->part_count)
		call_pause(call);
	else
		call_end_list(call, NULL);
}

static void end_join(struct call *call)
{
	struct request *request = call->state;
	bool failed_at_once = call->is_done && !request->next.part && !request->next.offset;

	while (request->no_wait && !failed_at_once && request->has_holds &&
	       request->next.part < request->part_count)
		request_settle_next(call, true);
	request_end(call);
}

void method_join(struct call *call)
{
	static const struct task task = { has_results, send_results, end_join };
	struct identity who = { .kind = HOLDER_USER };
	struct range *ranges = NULL;
	struct terms terms = { 0 };
	size_t count;

	if (parameter_uid(call, true, &who.uid) && parameter_ranges(call, true, &ranges, &count) &&
	    request_begin(call, &task, who, &terms) && request_choose(call, &terms, ranges, count))
		request_hold(call);
	free(ranges);
}
