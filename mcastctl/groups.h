/* Collecting and printing the groups of an answer. */
#pragma once

#include "mcastctl/verbs.h"

/* A callback that appends each group to the JSON array that is its context. */
int groups_collect(const struct mcast_group *group, void *array);

/* By interface, space and address. */
void groups_sort(json_t *groups);
void groups_print_table(const json_t *groups);

/* On stderr: why groups are not joined, and who is only a limited member. One line for each cause.
 */
void groups_print_notes(const json_t *groups, bool warn_of_limited);
