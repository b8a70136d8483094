/* The simulated fabric: one SA, and a few nodes, each with a kernel and a daemon. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/core/feed.h"
#include "mcastd/core/memory.h"
#include "tests/sim/agenda.h"

#include <stdio.h>

#define NODES_MAX 3
#define LINKS 2 /* a parent and its child */
#define PKEY_SLOTS 3
#define PKEY_OTHER 0x8010
#define IPOIB_QKEY 0x0b1b
#define WISHES_MAX 8
/* The longest that an answer, or the news of a reset, can be on its way. */
#define NEWS_DELAY (2 * SECOND)
#define SLOTS 256 /* of each table below */

#define FOR_EACH_NODE(node) \
	for (struct node *node = world.nodes; (node) < world.nodes + world.node_count; (node)++)

/* Walks the part of an array that is in use. */
#define FOR_EACH_IN(item, array, count) \
	for (__typeof__(&(array)[0]) item = (array); (item) < (array) + (count); (item)++)

#define FOR_EACH_TICKET(ticket, node) FOR_EACH_IN(ticket, (node)->tickets, (node)->ticket_count)
#define FOR_EACH_KERNEL_GROUP(group, node) \
	FOR_EACH_IN(group, (node)->kernel_groups, (node)->kernel_group_count)

#define TRACE(...) (world.tracing ? trace(__VA_ARGS__) : (void)0)

struct sa_group {
	struct group_record record;
	unsigned identity; /* tells it from other groups that had its MGID */
	uint8_t members[NODES_MAX]; /* join states */
	bool permanent;
	const struct node
		*stray_of; /* a program's join of MGID 0 made it, and has not heard of it */
	struct gid job; /* the first that published it */
	usec published_at;
};

struct sa_service {
	struct service_record record;
	usec expires_at;
};

struct sa {
	struct sa_group groups[SLOTS];
	struct sa_service services[SLOTS];
	size_t group_count, service_count;
	uint8_t next_assigned;
	unsigned last_identity;
	bool ignores_scope, deaf, paused, will_reregister;
	usec wiped_at, answered_at;
};

/* A request on its way to the SA, and then the reply on its way back. */
struct packet {
	TAILQ_ENTRY(packet) entry;
	struct node *node;
	uint32_t port_id, tid;
	unsigned daemon_run; /* 0 if the kernel sent it */
	struct sa_request request;
	struct sa_reply reply;
	struct group_record *groups;
	struct service_record *services;
	uint8_t join_state;
	unsigned identity;
};

enum ticket_owner { OWNER_NONE, OWNER_DAEMON, OWNER_LAST_DAEMON, OWNER_OTHER_PROGRAM };
enum ticket_state { TICKET_PENDING, TICKET_ACTIVE, TICKET_FAILED };

struct ticket {
	struct node *node;
	enum ticket_owner owner;
	enum ticket_state state;
	unsigned serial;
	struct kernel_group *kernel_group; /* a failed join keeps it in the tree too */
	struct sa_request request;
	struct group *group;
	struct group_record record; /* for its JOIN event */
	unsigned identity;
	usec last_event_at, failed_at;
	bool failure_was_read;
	bool hides_a_leave; /* of the next daemon */
};

/* As struct mcast_group in the kernel's multicast.c. */
struct kernel_group {
	struct node *node;
	bool in_use; /* it is in the port's tree */
	usec used_by_daemon_at; /* its last join or leave */
	struct group_record record;
	unsigned identity;
	uint8_t join_state;
	int pkey_index;
	bool port_event, pkey_event;
	struct sa_request request; /* in flight, if there is a tid */
	uint32_t tid;
	unsigned sends, leave_retries, last_join;
};

struct link {
	struct link_facts facts; /* an index of 0: deleted */
	bool has_template;
	unsigned attempt; /* of IPoIB, to join the broadcast group */
};

/* A hold as its user knows it, which outlives a run of the daemon. */
struct wish {
	int pid; /* 0: unused */
	bool from_config;
	struct hold *hold;
	struct terms terms;
	struct address address;
	usec expires_at;
	unsigned identity; /* of the a01b group that it was first seen to be joined to */
};

struct sighting {
	struct group_key key;
	struct gid mgid;
	uint8_t state, reason;
	uint32_t generation;
};

struct node {
	unsigned number;

	bool plugged, cabled;
	struct port_facts port;
	uint16_t pkeys[PKEY_SLOTS];
	struct link links[LINKS];
	usec sm_address_at;
	struct ticket tickets[SLOTS];
	struct kernel_group kernel_groups[SLOTS];
	size_t ticket_count, kernel_group_count;

	struct core core;
	struct settings settings;
	unsigned daemon_run;
	usec wake_at;
	bool has_old_tickets;
	struct wish wishes[WISHES_MAX];
	struct group_memory saved[SLOTS];
	size_t saved_count;
	struct cursor watcher;
	struct sighting view[SLOTS];
	size_t view_count;
	uint64_t last_traced;

	/* What the stack gives the daemon no means to put right. */
	struct gid excused[SLOTS];
	size_t excused_count;
	struct gid counted_twice;
	usec started_at; /* of the daemon */
	bool lost_silently;
};

struct world {
	struct sa sa;
	struct node nodes[NODES_MAX];
	size_t node_count;
	unsigned loss, lateness; /* percent */
	TAILQ_HEAD(, packet) requests, replies;
	usec last_arrival;
	unsigned last_serial;
	bool tracing, failed;
	uint64_t seed;
};

extern struct world world;

/* histories.c */
void trace(const struct node *node, const char *format, ...) PRINTF_LIKE(2);
void violation(const struct node *node, const char *format, ...) PRINTF_LIKE(2);

/* wire.c */
usec some_delay(void);
void wire_send(struct node *node, unsigned daemon_run, uint32_t tid,
	       const struct sa_request *request);
void wire_resume(void);
void wire_free(void);

/* sa.c */
void sa_wipe(bool keep_services);
void sa_drop_port(const struct node *node);
void sa_answer(struct packet *packet);
struct sa_group *sa_find(const struct gid *mgid);
struct group_record sa_template(const struct gid *mgid, uint16_t pkey, enum space space);

/* The group that partitions.conf declares with a Q_Key that rdma_cm cannot match. */
extern const struct address unjoinable_address;

/* kernel.c */
struct ticket *kernel_join(struct node *node, enum ticket_owner owner, struct group *group,
			   const struct sa_request *request);
void kernel_leave(struct ticket *ticket);
void kernel_leave_all(struct node *node, enum ticket_owner owner);
void kernel_take_reply(const struct packet *packet);
void kernel_port_event(struct node *node);
void kernel_pkey_event(struct node *node);
void kernel_unplug(struct node *node);

/* Another program has an earlier group of that MGID, so the kernel answers joins from its record.
 */
bool kernel_is_misled(const struct node *node, const struct sa_group *listed);

/* The join states in which such owners hold the group. */
uint8_t kernel_held(const struct node *node, const struct gid *mgid, enum ticket_owner owner);

/* host.c */
void host_start(struct node *node, unsigned number);
void host_plug(struct node *node, bool plugged);
void host_cable(struct node *node, bool cabled);
void host_sweep(struct node *node, bool reregister);
void host_pkeys_changed(struct node *node);
void host_link_changed(struct node *node, struct link *link);
bool host_has_pkey(const struct node *node, uint16_t pkey);
bool link_is_usable(const struct node *node, const struct link *link);
const struct link *link_of_site(const struct node *node, const struct site *site);

/* daemon.c */
void daemon_start(struct node *node);
void daemon_stop(struct node *node, bool keep_tickets);
void daemon_run(struct node *node);
void daemon_notify(struct node *node, bool port_was_reset);
void daemon_post_event(struct ticket *ticket, int error);
void daemon_take_reply(const struct packet *packet);
void daemon_add(struct node *node, struct wish *wish);
void daemon_drop(struct node *node, struct wish *wish);
struct hold *daemon_hold(const struct wish *wish);

/* watcher.c */
void watcher_read(struct node *node, size_t limit);
void watcher_check(struct node *node);
void watcher_trace(struct node *node);

/* steps.c */
void take_random_step(void);
void end_faults(void);

/* checks.c */
void excuse(struct node *node, const struct gid *mgid);
void note_identities(struct node *node);
void check_join(struct node *node, const struct group *group);
void check_delete(const struct node *node, const struct sa_request *request);
void check_converged(struct node *node);
void check_empty(const struct node *node);

/* tree.c: the kernel's tree of groups must not get an MGID twice through the daemon's fault. */
void check_tree_join(struct node *node, const struct gid *mgid);
void check_tree_leave(const struct ticket *ticket);
void check_tree_insert(const struct kernel_group *group, const struct gid *mgid);
void check_tree(const struct node *node);
