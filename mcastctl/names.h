/* Names for the numbers in the labels of holds. The daemon must never wait for a user look-up. */
#pragma once

#include <jansson.h>

/* The users and commands behind an array of labels, such as "alice,bob/mpirun", or "-". */
const char *names_of_holds(const json_t *labels);

/* Or its number. Both last until the next call. */
const char *name_of_user(unsigned long uid);
