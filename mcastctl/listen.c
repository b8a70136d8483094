#include "lib/values.h"
#include "mcastctl/output.h"
#include "mcastctl/session.h"
#include "mcastctl/table.h"
#include "probe/probe.h"

#include <stdio.h>
#include <string.h>

#define USUAL_INTERVAL 1.0

struct listener {
	struct session session;
	struct answerer answerer;
	uint64_t datagrams;
};

static void take_datagram(struct listener *listener, const struct datagram *datagram)
{
	json_t *sender = session_peer(&listener->session, &datagram->from);
	struct probe probe;

	probe_answer(&listener->answerer, listener->session.endpoint, datagram, session_now());
	listener->datagrams++;
	if (!sender)
		return;
	field_add(sender, "datagrams", 1);
	field_add(sender, "bytes", (json_int_t)datagram->length);
	field_add(sender, "probes", probe_decode(datagram->head, datagram->length, &probe));
	field_add(sender, "recent", 1);
}

static void print_recent(const struct listener *listener)
{
	const char *key;
	json_t *sender;

	json_object_foreach(listener->session.peers, key, sender) {
		if (field_add(sender, "recent", 0))
			printf("%s QP %s: %s new, %s in all\n", show(sender, "gid"),
			       show(sender, "qpn"), show(sender, "recent"),
			       show(sender, "datagrams"));
		json_object_del(sender, "recent");
	}
	fflush(stdout);
}

static void print_senders(const struct invocation *call, const struct listener *listener)
{
	json_t *senders = session_peer_list(&listener->session), *sender;
	struct table table;
	size_t i;

	json_array_foreach(senders, i, sender)
		json_object_del(sender, "recent");
	if (call->json) {
		print_json(json_pack("{s:O, s:O}", "group", listener->session.group, "senders",
				     senders));
	} else if (!json_array_size(senders)) {
		puts("Nothing was heard.");
	} else {
		table_begin(&table, "SENDER LID QPN DATAGRAMS BYTES PROBES");
		json_array_foreach(senders, i, sender)
			table_add_fields(&table, sender, "gid lid qpn datagrams bytes probes");
		table_end(&table);
	}
	json_decref(senders);
}

static void listen_to_group(const struct invocation *call, struct listener *listener)
{
	uint64_t interval =
		(uint64_t)((call->interval > 0 ? call->interval : USUAL_INTERVAL) * 1e6);
	uint64_t limit = call->options.count ? call->options.count : UINT64_MAX;
	uint64_t now = session_now(), report_at = now + interval;
	uint64_t end_at = call->options.timeout > 0 ? now + (uint64_t)(call->options.timeout * 1e6)
						    : UINT64_MAX;
	struct datagram datagram;

	while (!listener->session.is_over && now < end_at && listener->datagrams < limit) {
		session_wait(&listener->session, report_at < end_at ? report_at : end_at);
		while (listener->datagrams < limit &&
		       endpoint_receive(listener->session.endpoint, &datagram))
			take_datagram(listener, &datagram);
		now = session_now();
		if (now < report_at)
			continue;
		report_at = now + interval;
		if (!call->json)
			print_recent(listener);
	}
}

static int note_space(const struct mcast_group *group, void *is_found)
{
	(void)group;
	return *(bool *)is_found = true;
}

static void hint_at_other_space(const struct invocation *call, const json_t *group)
{
	enum space other = strcmp(text_of(group, "space"), "udp") ? SPACE_UDP : SPACE_IPOIB;
	struct mcast_options options = MCAST_OPTIONS_INIT;
	bool is_found = false;

	options.space = space_name(other);
	mcast_list(call->handle, call->arguments, &options, note_space, &is_found);
	options.flags = MCAST_PROTECTED;
	mcast_list(call->handle, call->arguments, &options, note_space, &is_found);
	if (is_found)
		print_note("this node has %s in the other space, that of %s: try --space %s",
			   call->arguments[0], space_users(other), space_plain_name(other));
	else
		print_note("'mcastctl doctor %s' shows who has joined it, in either space",
			   show(group, "group"));
}

int verb_listen(struct invocation *call)
{
	struct listener listener = { 0 };
	int status = session_open(&listener.session, call, call->arguments[0], true);
	const json_t *group = listener.session.group;

	if (!status) {
		print_note("listening to %s (%s) on %s", show(group, "group"),
			   show_mgid(group, "mgid"), show(group, "interface"));
		listen_to_group(call, &listener);
		print_senders(call, &listener);
		if (!listener.datagrams)
			hint_at_other_space(call, group);
	}
	session_close(&listener.session);
	return status;
}
