/* A caller's options: checked without the daemon, and turned into a method's parameters. */
#pragma once

#include "lib/client.h"

/* Each method's parameters include those of the one before. */
enum reach { TO_LOOK_UP, TO_MATCH, TO_HOLD, TO_ALLOCATE };

/* Copies what the caller's version of the structure has. GIVEN may be NULL. */
bool options_read(const struct mcast_options *given, struct mcast_options *options,
		  struct cause *cause);
json_t *options_encode(const struct mcast_options *options, enum reach reach);

/* Adds what narrows a List or a Watch. */
json_t *options_narrow(json_t *parameters, const struct mcast_options *options);
json_t *options_for_watch(const struct mcast_options *options);
