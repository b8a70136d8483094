#include "mcastd/edge/responder.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/core/topology.h"
#include "mcastd/log.h"
#include "mcastd/wants.h"
#include "probe/probe.h"

#define LISTENERS_A_DEVICE 32

static const struct identity prober = { .kind = HOLDER_PROBES };

struct listener {
	TAILQ_ENTRY(listener) entry;
	struct daemon *daemon;
	int link_index;
	uint32_t port_id, generation;
	bool is_current;
	struct endpoint *endpoint; /* NULL if it could not be opened */
	sd_event_source *source;
	struct answerer answerer;
};

struct responder {
	TAILQ_HEAD(, listener) listeners;
};

void responder_update_holds(struct daemon *daemon)
{
	struct core *core = &daemon->core;
	struct holder *holder = holder_get(core, &prober);
	struct range range;
	struct cause unused;
	struct interface *interface;

	range_parse(PROBE_GROUP, &range, &unused);
	holder_doom(holder, true);
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		struct terms terms = { .space = SPACE_UDP };

		if (!daemon->config.answer_probes || daemon->mode != DAEMON_RUNNING ||
		    !interface_is_live(interface) || interface->link.is_enslaved ||
		    !interface->link.is_up)
			continue;
		memcpy(terms.interface, interface->link.name, sizeof(terms.interface));
		if (!interface_is_roce(interface))
			terms.rate = terms.mtu =
				LIMIT_PARTITION; /* so that slow ports can be probed too */
		hold_range(core, holder, &terms, &range, 0);
	}
	holder_drop_doomed(core, holder);
}

static int take_datagrams(sd_event_source *source, int fd, uint32_t events, void *context)
{
	struct listener *listener = context;
	struct datagram datagram;

	(void)fd;
	if (events & (EPOLLERR | EPOLLHUP) || !endpoint_wake(listener->endpoint))
		return sd_event_source_set_enabled(source, SD_EVENT_OFF); /* the adapter is going */
	/* Bounded by the receive queue, which is filled again only when it has run dry. */
	while (endpoint_receive(listener->endpoint, &datagram))
		probe_answer(&listener->answerer, listener->endpoint, &datagram,
			     listener->daemon->core.now);
	return 0;
}

static struct listener *listener_open(struct daemon *daemon, const struct membership *member)
{
	struct listener *listener = allocate(1, sizeof(*listener));
	const struct interface *interface = member->key.interface;
	struct endpoint_place place = {
		.device = interface->port->facts.device,
		.port = interface->port->facts.number,
		.pkey_index = interface->partition.index,
		.gid_index = member->attachment.gid_index,
		.mgid = member->key.mgid,
		.mlid = member->attachment.mlid,
		.qkey = member->attachment.qkey,
		.sl = member->attachment.sl,
		.rate = rate_gbps(member->attachment.rate),
		.receives_group = true,
	};
	struct cause cause;

	*listener = (struct listener){
		.daemon = daemon,
		.link_index = interface->link.index,
		.port_id = interface->link.port_id,
		.generation = member->generation,
		.endpoint = endpoint_open(&place, LISTENERS_A_DEVICE, &cause),
	};
	if (listener->endpoint)
		listener->source = daemon_watch(daemon, endpoint_fd(listener->endpoint),
						SD_EVENT_PRIORITY_NORMAL, take_datagrams, listener);
	else
		log_warning("%s: cannot answer probes: %s", interface->link.name, cause.text);
	TAILQ_INSERT_TAIL(&daemon->responder->listeners, listener, entry);
	return listener;
}

static void close_outdated(struct responder *responder)
{
	FOR_EACH_SAFE(listener, &responder->listeners, entry) {
		if (listener->is_current) {
			listener->is_current = false;
			continue;
		}
		TAILQ_REMOVE(&responder->listeners, listener, entry);
		sd_event_source_disable_unref(listener->source);
		endpoint_close(listener->endpoint);
		free(listener);
	}
}

static struct listener *find_listener(const struct responder *responder,
				      const struct membership *member)
{
	const struct link_facts *link = &member->key.interface->link;
	struct listener *listener;

	TAILQ_FOREACH(listener, &responder->listeners, entry)
		if (listener->link_index == link->index && listener->port_id == link->port_id &&
		    listener->generation == member->generation)
			break;
	return listener;
}

void responder_run(struct daemon *daemon)
{
	const struct holder *holder =
		daemon->config.answer_probes ? holder_find(&daemon->core, &prober) : NULL;

	for (const struct hold *hold = holder ? TAILQ_FIRST(&holder->holds) : NULL; hold;
	     hold = TAILQ_NEXT(hold, entry)) {
		struct listener *listener = find_listener(daemon->responder, hold->member);

		if (!listener && hold->member->usable)
			listener = listener_open(daemon, hold->member);
		if (listener)
			listener->is_current = true;
	}
	close_outdated(daemon->responder);
}

void responder_open(struct daemon *daemon)
{
	daemon->responder = allocate(1, sizeof(*daemon->responder));
	TAILQ_INIT(&daemon->responder->listeners);
}

void responder_close(struct daemon *daemon)
{
	close_outdated(daemon->responder);
	free(daemon->responder);
}
