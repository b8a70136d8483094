/* Ends a process's holds when it ends, however that happens. */
#pragma once

#include "mcastd/daemon.h"

/* Fails if the process is gone, or if it is not the one that started at holder->started. */
bool process_watch(struct daemon *daemon, struct holder *holder, struct cause *cause);
void process_unwatch(struct holder *holder);
