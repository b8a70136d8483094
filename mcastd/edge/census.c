#include "mcastd/edge/census.h"

#include "mcastd/edge/doorbell.h"
#include "mcastd/edge/roster.h"
#include "mcastd/log.h"

#include <errno.h>

/* The rest between two grows while the bell keeps ringing. */
#define REST_FIRST (200 * MS)
#define REST_LAST (900 * MS)

/* With many QPs one is costly for the kernel and the adapter, so it is also this much rarer. */
#define REST_FACTOR 200
#define REST_MAX (30 * SECOND)

/* A file is opened before its QPs are made, and closed before they are gone. */
#define AFTER_RING (50 * MS)
#define FOLLOW_UPS 3
#define UMAD_WINDOW (60 * SECOND)

struct census_taker {
	struct loop *loop;
	struct core *core;
	struct doorbell *doorbell;
	struct roster *roster;
	struct resources *resources;
	sd_event_source *source;
	uint64_t ports_hash;
	usec due_at, rest, rested_at, umad_opened_at;
	unsigned follow_ups;
	int bell_error, logged_error;

	/* Of the census that is being taken. */
	bool is_running, needs_qps, is_reading_qps, saw_calls;
	int device_index;
	usec began_at, cost;
};

#define FOR_EACH_INFINIBAND_PORT(port, core) \
	for (const struct port_facts *port = NULL; ((port) = core_next_port(core, port));) \
		if (!(port)->is_roce)

static void close_netlink(struct census_taker *taker)
{
	taker->source = loop_unwatch(taker->source);
	resources_close(taker->resources);
	taker->resources = NULL;
}

static void finish(struct census_taker *taker, int error)
{
	usec rest = clamp(taker->cost * REST_FACTOR, taker->rest, REST_MAX);

	taker->is_running = false;
	taker->rested_at = taker->loop->now + rest;
	if (error)
		close_netlink(taker);
	else
		roster_end(taker->roster, taker->began_at, taker->is_reading_qps);
	if (error && error != taker->logged_error && error != EINVAL)
		log_warning("cannot read programs' QPs through RDMA netlink (%s): their groups are "
			    "not protected",
			    strerror(error));
	taker->logged_error = error;
	FOR_EACH_INFINIBAND_PORT(port, taker->core) {
		struct census census = { .began_at = taker->began_at,
					 .saw_calls = taker->saw_calls,
					 .umad_opened_at = taker->umad_opened_at,
					 .error = port->device_index < 0 ? EPROTONOSUPPORT : error,
					 .bell_error = taker->bell_error };

		roster_describe(taker->roster, port, &census);
		core_set_census(taker->core, port->id, &census);
	}
	taker->saw_calls &= error != 0;
	if (error || taker->follow_ups)
		taker->due_at = taker->loop->now + (SECOND << (FOLLOW_UPS - taker->follow_ups));
	taker->follow_ups -= taker->follow_ups > 0;
}

static int next_device(const struct census_taker *taker)
{
	int next = -1;

	FOR_EACH_INFINIBAND_PORT(port, taker->core)
		if (port->device_index > taker->device_index &&
		    (next < 0 || port->device_index < next))
			next = port->device_index;
	return next;
}

/* Returns as resources_read does. The QPs are read only if one may be in a group. */
static int ask_next(struct census_taker *taker)
{
	int error;

	taker->device_index = next_device(taker);
	if (taker->device_index < 0 && !taker->is_reading_qps &&
	    (taker->needs_qps || roster_found_some(taker->roster))) {
		taker->is_reading_qps = true;
		taker->device_index = next_device(taker);
	}
	if (taker->device_index < 0)
		return 0;
	error = resources_ask(taker->resources, taker->device_index, taker->is_reading_qps);
	return error ? error : EAGAIN;
}

/* A few parts at a time: the usual census then takes one turn, and a long one blocks nothing. */
static void go_on(struct census_taker *taker, int result)
{
	usec began_at = clock_read(CLOCK_THREAD_CPUTIME_ID);

	if (!result)
		result = ask_next(taker);
	for (int parts = 0; parts < 6 && result == EAGAIN; parts++) {
		result = resources_read(taker->resources);
		if (!result)
			result = ask_next(taker);
	}
	taker->cost += clock_read(CLOCK_THREAD_CPUTIME_ID) - began_at;
	if (result != EAGAIN)
		finish(taker, result);
}

static int take_part(sd_event_source *source, int fd, uint32_t events, void *context)
{
	struct census_taker *taker = context;

	(void)source, (void)fd, (void)events;
	if (taker->is_running)
		go_on(taker, EAGAIN);
	else
		close_netlink(taker);
	return 0;
}

static void take_rings(struct census_taker *taker)
{
	usec now = taker->loop->now;
	struct rings rings = doorbell_take(taker->doorbell);
	bool is_hectic = now < taker->rested_at + REST_LAST;

	taker->saw_calls |= rings.called;
	if (rings.opened_umad)
		taker->umad_opened_at = now;
	/* Only a program that joins through umad makes a QP with no call to rdma_cm. */
	if ((rings.opened_verbs || rings.opened_umad) && taker->umad_opened_at &&
	    now < taker->umad_opened_at + UMAD_WINDOW)
		taker->follow_ups = FOLLOW_UPS;
	taker->rest = is_hectic ? smaller(taker->rest * 3 / 2, REST_LAST) : REST_FIRST;
}

static void begin(struct census_taker *taker)
{
	take_rings(taker);
	taker->is_running = true;
	taker->is_reading_qps = false;
	taker->needs_qps = taker->follow_ups || !roster_is_empty(taker->roster) ||
			   core_census_time(taker->core) != NEVER;
	taker->device_index = -1;
	taker->began_at = taker->loop->now;
	taker->cost = 0;
	taker->due_at = NEVER;
	roster_begin(taker->roster);
	if (!taker->resources)
		taker->resources = resources_open(roster_add, taker->roster);
	if (!taker->resources) {
		finish(taker, errno);
		return;
	}
	if (!taker->source)
		taker->source = loop_watch(taker->loop, resources_fd(taker->resources),
					   SD_EVENT_PRIORITY_NORMAL, take_part, taker);
	go_on(taker, 0);
}

/* Returns whether there is a port. udev opens a new adapter's files to us a moment later. */
static bool follow_ports(struct census_taker *taker)
{
	uint64_t hash = 0;
	int before = taker->bell_error;

	if (core_settings(taker->core)->protects)
		FOR_EACH_INFINIBAND_PORT(port, taker->core)
			hash = hash * 31 + (uint64_t)port->id * 2 + !port->umad_error;
	if (hash == taker->ports_hash)
		return hash;
	taker->ports_hash = hash;
	if (!hash) {
		doorbell_close(taker->doorbell);
		taker->doorbell = NULL;
		return false;
	}
	if (!taker->doorbell)
		taker->doorbell = doorbell_open(taker->loop);
	taker->bell_error = doorbell_rewire(taker->doorbell);
	if (taker->bell_error && !before)
		log_warning("cannot watch /dev/infiniband/rdma_cm (%s): programs' groups are noted "
			    "up to %d s late",
			    strerror(taker->bell_error), (int)(REST_MAX / SECOND));
	return true;
}

void census_request(struct census_taker *taker)
{
	taker->due_at = smaller(taker->due_at, taker->loop->now);
}

static usec next_time(struct census_taker *taker)
{
	if (doorbell_has_rung(taker->doorbell))
		taker->due_at = smaller(taker->due_at, taker->loop->now + AFTER_RING);
	if (taker->bell_error)
		taker->due_at = smaller(taker->due_at, taker->began_at + REST_MAX);
	return larger(smaller(taker->due_at, core_census_time(taker->core)), taker->rested_at);
}

void census_listen(struct census_taker *taker)
{
	if (taker->doorbell && doorbell_has_rung(taker->doorbell))
		core_expect_census(taker->core);
}

void census_run(struct census_taker *taker)
{
	if (!follow_ports(taker) || taker->is_running ||
	    !loop_is_due(taker->loop, next_time(taker)))
		return;
	begin(taker);
	if (!taker->is_running)
		loop_wake_at(taker->loop, taker->loop->now); /* for the core to act on it */
}

struct census_taker *census_open(struct loop *loop, struct core *core)
{
	struct census_taker *taker = allocate(1, sizeof(*taker));

	*taker = (struct census_taker){ .loop = loop,
					.core = core,
					.roster = roster_new(),
					.due_at = NEVER,
					.rest = REST_FIRST };
	return taker;
}

void census_close(struct census_taker *taker)
{
	if (!taker)
		return;
	close_netlink(taker);
	doorbell_close(taker->doorbell);
	roster_free(taker->roster);
	free(taker);
}
