/* Puts adapters and interfaces together into the topology that the core sees. */
#pragma once

#include "mcastd/daemon.h"

bool host_open(struct daemon *daemon, struct cause *cause);
void host_close(struct daemon *daemon);

/* Looks now for what raises no event: a new adapter, a port in INIT, access to umad. */
void host_refresh(struct daemon *daemon);

/* In each turn: before the core runs, to send its requests, and to plan the next look. */
void host_run(struct daemon *daemon);
void host_send(struct daemon *daemon);
void host_plan(struct daemon *daemon);

void host_ask_sa(void *context, const struct port *port, uint32_t tid,
		 const struct sa_request *request);
