/* What Join and Alloc share: provisional holds that are kept or withdrawn as the joins turn out. */
#pragma once

#include "mcastd/api/call.h"
#include "mcastd/core/member/table.h"

struct part {
	struct selection *selection;
	struct range range;
};

/* One group of a request. */
struct place {
	size_t part;
	uint32_t offset;
};

struct request {
	struct identity who;
	char job_name[JOB_NAME_MAX + 1];
	struct part *parts;
	size_t part_count;
	struct place next; /* the holds from here on are still waited for */
	bool has_holds;
	bool no_wait;
	bool is_unsaved; /* holds were dropped since the holder was saved */
	usec ttl;
};

/* Reads the options, and defers the call to TASK. Returns NULL if the call has failed. */
struct request *request_begin(struct call *call, const struct task *task, struct identity who,
			      struct terms *terms);

/* These two fail the call if they return false. */
bool request_choose(struct call *call, const struct terms *terms, const struct range *ranges,
		    size_t count);
bool request_hold(struct call *call);

/* Withdraws what is still waited for. */
void request_end(struct call *call);

struct address request_address(const struct request *request, struct place at);
void request_advance(const struct request *request, struct place *at);

/* NULL if it has been dropped meanwhile. */
struct hold *request_hold_at(const struct call *call, struct place at);

/* Whether waiting longer for the hold, which may be NULL, is of no use. */
bool request_is_settled(const struct call *call, const struct hold *hold);

/* The hold's status when the wait is over, with a reason for one that is merely slow. */
struct status request_last_status(const struct call *call, const struct hold *hold);

/* Ends the wait for request->next. A hold that is kept replaces its holder's others on the group.
 */
void request_settle_next(struct call *call, bool keep);
