/* Collecting and printing the groups of an answer. */
#pragma once

#include "mcastctl/table.h"
#include "mcastctl/verbs.h"

/* A callback that appends each group to the JSON array that is its context. */
int groups_collect(const struct mcast_group *group, void *array);

/* By interface, space and address. */
void groups_sort(json_t *groups);

/* A table of groups, and on stderr one note for each reason why some are not joined. */
struct overview {
	bool has_rows, warns_of_limited;
	struct table table;
	json_t *notes; /* for each text: the number of groups that it is about, and the first */
};

void overview_add(struct overview *overview, const json_t *group);

/* Also frees it. */
void overview_print(struct overview *overview);

/* Adds all the groups, and prints. */
void groups_print(const json_t *groups, struct overview overview);
