/* The control socket: who may connect, and how many at once. */
#pragma once

#include "mcastd/daemon.h"

bool server_open(struct daemon *daemon, struct cause *cause);
void server_run(struct daemon *daemon);
void server_close(struct daemon *daemon);
