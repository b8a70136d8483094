/* Finds out, when there is cause, which programs may be using multicast, and tells the core. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/loop.h"

struct census_taker *census_open(struct loop *loop, struct core *core);
void census_close(struct census_taker *taker);

/* In each turn, before and after the core runs. */
void census_listen(struct census_taker *taker);
void census_run(struct census_taker *taker);

/* Has one taken soon, for a user who asks: a container's program may have rung no bell. */
void census_request(struct census_taker *taker);
