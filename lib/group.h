/* A group of the daemon's answer, as callbacks get it. */
#pragma once

#include "lib/client.h"

/* Callers are promised a state and a space, whatever is at the other end. */
int group_check(struct mcast *handle, const json_t *json);

/* Returns what the callback does. */
int group_report(json_t *json, mcast_callback *callback, void *context);
