/* The running daemon: the core, its edges, and the one loop that joins them. */
#pragma once

#include "mcastd/config/config.h"
#include "mcastd/core/core.h"

#include <systemd/sd-event.h>

/* Lower runs first. The SA's answers pace everything, and port events make us first at the SA. */
enum { PRIORITY_SIGNAL = -40, PRIORITY_PORT = -30, PRIORITY_SA = -20, PRIORITY_CM = -10 };

enum daemon_mode { DAEMON_RUNNING, DAEMON_STOPPING, DAEMON_EXITING };

struct daemon_options {
	const char *config_path, *socket_path, *state_dir;
	bool config_may_be_absent;
};

struct daemon {
	struct daemon_options options;
	struct config config;
	struct core core;
	sd_event *event;
	enum daemon_mode mode;
	usec wake_at; /* the earliest time that an edge has asked for in this turn */
	uint64_t turn;
	usec longest_turn; /* CPU time, since the last port reset */
	usec surveys_paid_at; /* limits how often ordinary users have the SA's tables read */

	struct host *host;
	struct cm *cm;
	struct parking *parking;
	struct journal *journal;
	struct server *server;
	struct report *report;
	struct responder *responder;
};

/* Takes the configuration over. Returns the exit status. */
int daemon_run(const struct daemon_options *options, struct config *config);

/* Whether WHEN has come. If not, the loop will take a turn then. */
bool daemon_is_due(struct daemon *daemon, usec when);

sd_event_source *daemon_watch(struct daemon *daemon, int fd, int priority,
			      sd_event_io_handler_t handler, void *context);
