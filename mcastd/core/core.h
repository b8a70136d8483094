/* The core: takes events and the time, and acts through callbacks. It has no I/O and no clock. */
#pragma once

#include "mcastd/core/model.h"

struct core_actions {
	/* 0 if rdma_cm has what it needs from IPoIB to join on the interface; otherwise an errno.
	 */
	int (*probe)(void *context, struct interface *interface);

	/* Starts a join. The outcome comes later, to core_joined or core_join_error. */
	int (*join)(void *context, struct membership *member, const struct gid *mgid,
		    bool send_only, struct ticket **ticket);

	/* Ends a join, whatever its state. No event of the ticket follows. */
	void (*leave)(void *context, struct ticket *ticket);

	/* The answer, if there is one, comes later, to core_sa_reply. */
	void (*ask_sa)(void *context, const struct port *port, uint32_t tid,
		       const struct sa_request *request);

	/* What is saved must be stored before the next request to the SA goes out. */
	void (*store)(void *context, const struct membership *member);
	void (*unstore)(void *context, const struct membership *member);

	void (*close_interface)(void *context, struct interface *interface);
	void (*close_holder)(void *context, struct holder *holder);
};

#define OUTAGE_BUCKETS 8
extern const usec outage_bounds[OUTAGE_BUCKETS];

struct counters {
	uint64_t groups[STATE_COUNT][REASON_COUNT];
	uint64_t sa_requests[SA_OPERATION_COUNT];
	uint64_t joins, leaves, sa_timeouts, port_resets;
	uint64_t rejoins, mlid_changes, audits, silent_losses;
	uint64_t outages[OUTAGE_BUCKETS]; /* no longer than the bound */
	usec outage_total;
};

struct core {
	const struct core_actions *actions;
	void *context;
	struct settings settings;
	usec now; /* the caller sets it before each call */
	usec wake_at;
	uint64_t random;
	uint32_t last_query;
	uint64_t moves; /* of groups between queues, and other steps that may start work */
	bool link_assigned_ended; /* some such membership has, in this run: see guard.h */

	TAILQ_HEAD(, port) ports;
	TAILQ_HEAD(, interface) interfaces;
	TAILQ_HEAD(, selection) selections;
	TAILQ_HEAD(, assignment) assignments;
	struct membership *members;
	struct holder *holders;
	usec next_expiry;

	struct membership_queue feed; /* by last change */
	struct membership_queue graveyard; /* gone, but a watcher has yet to hear of it */
	size_t graveyard_size;
	uint64_t last_change;
	TAILQ_HEAD(, cursor) cursors;

	struct counters counters;
};

void core_init(struct core *core, const struct core_actions *actions, void *context, uint64_t seed);

/* Frees everything, and leaves no group. */
void core_free(struct core *core);

/* Does what is due. Call it after any other call, and again at the time that it returns. */
usec core_run(struct core *core);

/* Whether some group has a join, a leave or a request still to come. */
bool core_is_busy(const struct core *core);
bool core_is_leaving(const struct core *core);

void core_set_settings(struct core *core, const struct settings *settings);
void core_set_topology(struct core *core, const struct topology *topology);

/* The kernel dropped every membership of the port: a reregister, a new LID or a lost link. */
void core_port_reset(struct core *core, uint32_t port_id);

/* Events of a ticket. In the record, only MGID, MLID, Q_Key, SL and rate are known. */
void core_joined(struct core *core, struct membership *member, const struct ticket *ticket,
		 const struct group_record *record, uint8_t gid_index);
void core_join_error(struct core *core, struct membership *member, const struct ticket *ticket,
		     int error);

void core_sa_reply(struct core *core, uint32_t port_id, uint32_t tid, const struct sa_reply *reply);

/* For the core's own parts: whether WHEN has come. If not, core_run will ask to be called then. */
bool core_is_due(struct core *core, usec when);

/* A span between three and five quarters of DELAY. */
usec core_jitter(struct core *core, usec delay);
