/* Simulated time and chance: what happens next, in an order that depends on the seed alone. */
#pragma once

#include "mcastd/base.h"

typedef void happening(void *subject, uint64_t detail);

extern usec now;

/* Forgets all that was scheduled. */
void agenda_start(uint64_t seed);

/* Happenings at one time keep the order in which they were scheduled. */
void schedule(usec when, happening *what, void *subject, uint64_t detail);

/* Runs the next happening. If none is due by LIMIT, moves the clock there and returns false. */
bool agenda_step(usec limit);
void agenda_run(usec span);

/* A number below COUNT. */
unsigned pick(uint64_t count);
bool chance(unsigned percent);
