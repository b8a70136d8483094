/* One client: reads its calls in order, and writes no faster than it reads. */
#pragma once

#include "mcastd/api/call.h"

struct connection {
	TAILQ_ENTRY(connection) entry;
	TAILQ_ENTRY(connection) parked_entry;
	struct connections *connections;
	struct caller caller;
	sd_event_source *source;
	struct buffer input, output;
	struct call call;
	bool in_call;
	bool is_parked; /* its task waits for the core */
	bool input_ended, must_close;
};

TAILQ_HEAD(connection_list, connection);

struct connections {
	struct service service;
	struct connection_list all, parked;
};

/* Takes the caller's socket over. */
void connection_open(struct connections *connections, const struct caller *caller);
void connection_close(struct connection *connection);

/* Gives a turn to each parked connection whose task has become ready. */
void connections_wake(struct connections *connections);
