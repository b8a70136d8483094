/* The SA of the large fabric: what it answers, and what that costs it. */
#pragma once

#include "tests/sim/scale/model.h"

#define GROUPS 2000

extern const struct mapping mapping;

void sa_start(const struct scenario *scenario, struct result *result);
void sa_restart(usec awake_at);

/* Calls ANSWER when the reply arrives, if it does. The reply has so many records. */
void sa_submit(happening *answer, void *subject, uint64_t detail, size_t records, bool is_table);
bool sa_is_awake(void);

struct gid mgid_of(unsigned number);

/* Carries out a request about one group. Returns whether there is a record. */
bool sa_perform(const struct sa_request *request, struct group_record *record);
size_t sa_group_count(void);
