/* Ends a process's holds when it ends, however that happens. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/loop.h"

/* Of the thread's process, as far as /proc shows it. Its "since" is the thread's start. */
struct program process_describe(int thread);

/* Fails if the process is gone, or if it is not the one that started at process->started. */
bool process_watch(struct loop *loop, struct core *core, struct holder *holder,
		   struct process *process, struct cause *cause);
void process_unwatch(struct process *process);
