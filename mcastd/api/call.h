/* One Varlink call: who made it, its replies, and the task that finishes it over several turns. */
#pragma once

#include "mcastd/json_out.h"
#include "mcastd/loop.h"
#include "mcastd/reload.h"

/* A step ends at this many items or bytes, so that no call holds the loop or much memory. */
#define ITEMS_A_STEP 32
#define BYTES_A_STEP (16 << 10)

struct caller {
	uint32_t uid, gid;
	int pid;
	int socket;
	bool is_privileged; /* root, or the daemon's own user */
};

/* What the methods act on. */
struct service {
	struct loop *loop;
	struct setup *setup;
	usec surveys_paid_at; /* limits how often ordinary users have the SA's tables read */
};

struct call;

struct task {
	bool (*is_ready)(struct call *call); /* NULL: always. It is also ready at the deadline. */
	void (*step)(struct call *call); /* runs when ready and the earlier output has gone */
	void (*end)(struct call *call); /* also when the client hangs up; may be NULL */
};

struct call {
	struct service *service;
	struct core *core;
	const struct caller *caller;
	struct json_out output;
	json_t *parameters; /* only during the method's first function */
	bool more, oneway;
	bool is_done, list_is_open;
	bool awaits_news; /* set by is_ready: it need not be asked until the core has news */
	const struct task *task;
	void *state;
	usec deadline;
};

/* Gives the call a task, and zeroed state that lasts as long as the call. */
void *call_defer(struct call *call, const struct task *task, size_t state_size);
usec call_now(const struct call *call);
bool call_is_late(const struct call *call);

/* These finish the call, and take PARAMETERS over. Those that fail return false. */
void call_reply(struct call *call, json_t *parameters);
bool call_error(struct call *call, const char *name, json_t *parameters);
bool call_fail(struct call *call, const char *reason, const char *format, ...) PRINTF_LIKE(3);
bool call_invalid(struct call *call, const char *reason, const char *detail);

/*
 * An answer with a list of groups: write each item to what call_item returns. With
 * "more" a pause ends one message; without, the one message is sent in pieces.
 */
struct json_out *call_item(struct call *call);
bool call_is_full(const struct call *call);
void call_pause(struct call *call);

/* DROPPED, unless it is NULL, is added beside the list. */
void call_end_list(struct call *call, const size_t *dropped);
