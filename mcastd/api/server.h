/* The control socket: who may connect, and how many at once. */
#pragma once

#include "mcastd/loop.h"
#include "mcastd/reload.h"

/* Returns NULL if it cannot listen. The other two do nothing with NULL. */
struct server *server_open(struct loop *loop, struct setup *setup, const char *path,
			   struct cause *cause);
void server_run(struct server *server);
void server_close(struct server *server);
