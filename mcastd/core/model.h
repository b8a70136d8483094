/* The core's data: ports carry interfaces, interfaces carry groups, and holders keep groups by
 * holds. */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/core/sa/pacer.h"

#include <uthash.h>

struct query;

/* Each group is in exactly one of its interface's queues. The order of the middle ones is priority.
 */
enum phase {
	PHASE_IDLE, /* nothing can be done until something changes */
	PHASE_JOINED,
	PHASE_STRAYS, /* waits until the SA can be searched for stray groups */
	PHASE_BACKOFF, /* failed; waits for the interface's next round of retries */
	PHASE_PAUSE, /* a passing error; tried again shortly */
	PHASE_AWAIT_KERNEL, /* lets the answer to another program's join of MGID 0 arrive */
	PHASE_PLACE, /* needs an MLID chosen */
	PHASE_SET_OLD_URGENT, /* needs a Set that asks for the MLID that it had */
	PHASE_SET_OLD,
	PHASE_ERRAND, /* needs some other request to the SA */
	PHASE_JOIN_URGENT,
	PHASE_SET_NEW_URGENT, /* needs its first Set */
	PHASE_JOIN,
	PHASE_SET_NEW,
	PHASE_DIAGNOSE,
	PHASE_LEAVE,
	PHASE_ASKING, /* from here on, something is in flight */
	PHASE_JOINING,
	PHASE_LEAVING,
	PHASE_COUNT,
};

enum errand {
	ERRAND_NONE,
	ERRAND_CHECK, /* is this port a member, and of what? */
	ERRAND_INSPECT, /* does a published group exist? */
	ERRAND_DIAGNOSE,
	ERRAND_DELETE,
	ERRAND_LOOK_UP,
	ERRAND_FIND_RIVALS, /* does another job's record name our MGID? */
	ERRAND_PUBLISH,
	ERRAND_WITHDRAW,
	ERRAND_GUARD_EXISTS,
	ERRAND_GUARD_LISTED,
};

/* How far the SA has shown that a join or leave of a link-local assigned MGID is safe. */
enum guard { GUARD_UNSEEN, GUARD_EXISTS, GUARD_LISTED, GUARD_PASSED };

TAILQ_HEAD(membership_queue, membership);

struct port {
	TAILQ_ENTRY(port) entry;
	struct port_facts facts;
	struct pacer pacer;
	TAILQ_HEAD(, query) queries;
	usec heard_at; /* when the SA last answered; 0 if not since the last reset */

	struct sa_table *table;
	struct query *table_query;
	usec table_failed_at; /* when the last query that failed was sent */

	struct query *leave_barrier;
	usec leave_at; /* when the next batch of leaves may go */

	struct query *audit_query;
	usec audit_at;
};

/* Whether the partition behind an interface can take joins, as far as the SA and IPoIB have shown.
 */
struct readiness {
	struct group_record broadcast;
	bool has_broadcast; /* it was seen once; only while it is trusted may requests go */
	usec trusted_until;
	struct query *query;
	usec ask_at; /* 0 while an answer is awaited */
	usec failing_since, unready_since, probe_at, bypassed_at;
	int unready_error;
	unsigned silences; /* queries unanswered in a row although IPoIB was ready */
	bool bypass, bypass_works; /* the SA answers the kernel but not us: use rdma_cm alone */
	bool must_recheck; /* the kernel was answered, so perhaps the SA had only been away */
};

/* An interface on one port in one partition. If either changes, a new interface takes over. */
struct interface {
	TAILQ_ENTRY(interface) entry;
	struct link_facts link; /* an index of 0 stands in for an interface that is missing */
	struct port *port;
	uint64_t port_guid; /* still known when the port is gone */
	uint16_t wanted_pkey; /* of such a stand-in */
	bool retired;
	bool changed_partition; /* retired, as the parent interface follows another P_Key now */
	unsigned users; /* claims and groups */
	struct partition partition;
	struct verdict obstacle; /* seen on this host */
	struct verdict trouble; /* learnt from the SA or IPoIB */
	struct readiness readiness;
	usec retry_at, retry_delay;
	struct membership_queue queues[PHASE_COUNT];
	size_t counts[PHASE_COUNT];
	void *edge;
};

/* Terms that holds share, with the interface that they select. */
struct selection {
	TAILQ_ENTRY(selection) entry;
	struct terms terms;
	struct interface *interface;
	unsigned users;
};

struct holder {
	UT_hash_handle hh;
	char *label;
	struct identity identity;
	struct process process;
	usec expires_at;
	TAILQ_HEAD(, hold) holds;
};

struct hold {
	TAILQ_ENTRY(hold) entry;
	struct hold *next_of_member;
	struct holder *holder;
	struct selection *selection;
	struct membership *member;
	struct address address;
	uint8_t index; /* among the groups of a job */
	uint16_t waiters; /* requests that wait for it */
	bool provisional; /* withdrawn when the last of them gives up */
	bool doomed; /* about to be dropped, once that is saved */
};

/* What is known of an assigned job group's MGID. From STAGE_IN_USE on, programs may have it. */
enum stage {
	STAGE_NONE, /* there is no MGID */
	STAGE_NAMED, /* by the job's record; the group has yet to be seen */
	STAGE_NEW, /* it may be joined for the first time */
	STAGE_IN_USE,
	STAGE_LOST, /* the SA may have given it to someone else since */
	STAGE_PRESENT, /* it has the job's MLID; the job's record has yet to be read */
	STAGE_UNOPPOSED, /* that record does not contradict it; other jobs' have yet to be read */
	STAGE_CLEARED, /* it is absent, or nobody else's: a Set will create or join it */
	STAGE_REGAINED, /* it may be joined again */
};

/* The extra state of a job group whose MGID the SA assigns. */
struct assignment {
	TAILQ_ENTRY(assignment) entry;
	struct membership *member;
	bool is_owner;
	enum stage stage;
	struct gid mgid; /* zero while there is none */
	struct service_record record; /* the one that we published, or that we follow */
	bool published;
	bool wary; /* a follower lost its group, so the SA's record may be a stale one */
	uint64_t stale_stamp; /* the first one seen since */
	usec due_at, poll_delay;
	usec hurried_renewal; /* the next interval, while renewals are early after a loss; or 0 */
};

struct membership_key {
	struct interface *interface;
	struct gid mgid; /* of an assigned job group: its name */
	uint32_t space;
	uint32_t is_job_assigned;
};

struct membership {
	struct membership_key key;
	UT_hash_handle hh;
	TAILQ_ENTRY(membership) entry;
	TAILQ_ENTRY(membership) feed_entry;
	uint64_t change; /* its place in the feed */
	struct hold *holds;
	struct ticket *ticket;
	struct ticket
		*old_ticket; /* kept until the next join ends, so that no leave overtakes it */
	struct assignment *assignment;
	char *detail;
	usec since; /* it entered this phase */
	usec lost_at;
	struct attachment attachment; /* the last one known */
	uint32_t fingerprint; /* of all that decides the generation */
	uint32_t generation, rejoins, outage_ms;
	uint32_t wanted_for; /* a hash of the MGID that wished_mlid belongs to */
	uint16_t wanted_mlid, confirmed_mlid;
	uint16_t set_status; /* of the last Set that the SA refused */
	uint16_t cursors;
	uint16_t logged; /* a digest of what the log last said of it */
	struct address address; /* as it was first written */
	uint8_t phase, errand, guard, reason, shown_state, shown_reason, attempts, set_outcome;
	bool is_member : 1; /* the kernel counts our ticket */
	bool usable : 1; /* and nothing casts doubt on it */
	bool send_only : 1; /* of the ticket, or of the debt */
	bool debt : 1; /* the SA may list this port although the kernel does not */
	bool had_debt : 1; /* before the Set in flight */
	bool needs_status : 1; /* only the status of a Set can explain its failure */
	bool has_set : 1; /* a Set has been tried for the coming join */
	bool doubted : 1; /* the audit did not find it */
	bool cache_is_stale : 1; /* the kernel may answer with an earlier group's record */
	bool stale : 1; /* the ticket must go before the group is joined again */
	bool suspect : 1; /* an a01b MGID that may be joined only if the SA still lists this port */
	bool lost : 1;
	bool unseen : 1; /* by the running audit, so far */
	bool mlid_kept : 1;
	bool outdated : 1; /* the interface was reset while its request was in flight */
	bool saved : 1;
	bool gone : 1; /* destroyed; its memory lasts at least until the end of core_run */
};

struct core {
	const struct core_actions *actions;
	void *context;
	struct settings settings;
	usec now;
	usec wake_at;
	uint64_t random;
	uint32_t last_query, last_query_in_run;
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

/* Whether WHEN has come. If not, core_run will ask to be called then. */
static inline bool core_is_due(struct core *core, usec when)
{
	if (when > core->now)
		core->wake_at = smaller(core->wake_at, when);
	return when <= core->now;
}

/* A span between three and five quarters of DELAY. */
static inline usec core_jitter(struct core *core, usec delay)
{
	return delay * 3 / 4 + random_next(&core->random) % (delay / 2 + 1);
}
