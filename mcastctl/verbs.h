/* What a verb is given, and the verbs. Each returns the exit code. */
#pragma once

#include "lib/client.h"

#define DEFAULT_KEY_FILE SYSCONFDIR "/mcastd.sa-key"

enum format { FORMAT_SH, FORMAT_SLURM };

struct invocation {
	struct mcast *handle;
	const char *socket_path;
	const char *key_path, *output_path;
	bool json, quiet, only_node, wants_members;
	struct mcast_options options;
	enum format format;
	unsigned expect;
	bool has_expect;
	double interval;
	const char **arguments; /* ends with NULL */
	size_t argument_count;
	char **command; /* what follows --, for run */
};

int verb_join(struct invocation *call);
int verb_leave(struct invocation *call);
int verb_list(struct invocation *call);
int verb_watch(struct invocation *call);
int verb_ports(struct invocation *call);
int verb_map(struct invocation *call);
int verb_reload(struct invocation *call);
int verb_alloc(struct invocation *call);
int verb_env(struct invocation *call);
int verb_release(struct invocation *call);
int verb_run(struct invocation *call);
int verb_status(struct invocation *call);
int verb_doctor(struct invocation *call);
int verb_fabric(struct invocation *call);
int verb_metrics(struct invocation *call);
int verb_ping(struct invocation *call);
int verb_listen(struct invocation *call);
