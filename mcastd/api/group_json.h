/* A membership as JSON. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/json_out.h"

void group_json(struct json_out *out, const struct membership *member);

/* As one hold sees it: in its spelling, and with STATUS. */
void hold_json(struct json_out *out, const struct hold *hold, struct status status, bool unmet,
	       const char *warning);

/* For a hold that was dropped while a Join waited for it. */
void dropped_hold_json(struct json_out *out, const struct member_view *member);

/* What a watcher keeps of a job's group, to name it once it is gone. */
struct ended_group {
	char interface[IF_NAMESIZE];
	struct address address;
	struct gid mgid;
	enum space space;
	uint32_t generation;
	bool is_job_assigned;
};

void ended_job_json(struct json_out *out, const struct ended_group *group, const char *job,
		    unsigned index);
