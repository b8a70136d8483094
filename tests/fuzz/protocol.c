/* A user's calls, one a line, to the real methods and core on a host with no adapter. */
#include "mcastd/api/message.h"
#include "mcastd/api/methods.h"
#include "mcastd/edge/host.h"
#include "mcastd/edge/process.h"
#include "mcastd/reload.h"
#include "mcastd/state/journal.h"
#include "tests/fuzz/fuzz.h"

/* The edges that the methods touch do nothing here, and neither do the diagnostic methods. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

void host_refresh(struct daemon *daemon)
{
	(void)daemon;
}

bool process_watch(struct daemon *daemon, struct holder *holder, struct cause *cause)
{
	(void)daemon, (void)holder, (void)cause;
	return true;
}

bool journal_save_holder(struct daemon *daemon, const struct holder *holder, struct cause *cause)
{
	(void)daemon, (void)holder, (void)cause;
	return true;
}

bool reload(struct daemon *daemon, struct config *rejected)
{
	(void)daemon, (void)rejected;
	abort(); /* the caller has no right to it */
}

static void close_interface(void *context, struct interface *interface)
{
}

static void close_holder(void *context, struct holder *holder)
{
}

#pragma GCC diagnostic pop

void method_ports(struct call *call)
{
	call_reply(call, json_object());
}

void method_doctor(struct call *call) __attribute__((alias("method_ports")));
void method_fabric(struct call *call) __attribute__((alias("method_ports")));
void method_metrics(struct call *call) __attribute__((alias("method_ports")));

static void check_replies(struct buffer *output, bool more)
{
	const char *text;
	size_t length;

	while ((text = buffer_message(output, &length))) {
		json_t *reply = json_loadb(text, length, 0, NULL);

		assert(json_is_object(json_object_get(reply, "parameters")));
		assert(more || !json_object_get(reply, "continues"));
		json_decref(reply);
		buffer_consume(output, length + 1);
	}
	assert(!buffer_length(output));
}

static void serve(struct daemon *daemon, const struct message *message)
{
	static const struct caller caller = { .uid = 1000, .pid = 1, .socket = -1 };
	struct buffer output = { 0 };
	struct call call = { .daemon = daemon,
			     .caller = &caller,
			     .output = &output,
			     .parameters = message->parameters,
			     .more = message->more && !message->oneway,
			     .oneway = message->oneway,
			     .deadline = NEVER };

	methods_dispatch(&call, message->method);
	call.parameters = NULL;
	json_decref(message->json);
	/* Only a watch has no end. */
	while (!call.is_done && (call.deadline != NEVER || !call.task->is_ready)) {
		if (call.deadline != NEVER)
			daemon->core.now = call.deadline;
		core_run(&daemon->core);
		call.task->step(&call);
	}
	check_replies(&output, call.more);
	if (call.task && call.task->end)
		call.task->end(&call);
	free(call.state);
	core_run(&daemon->core);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct core_actions actions = { .close_interface = close_interface,
						     .close_holder = close_holder };
	struct daemon daemon = { .config.max_groups_per_user = 64 };
	const char *text = (const char *)data;

	core_init(&daemon.core, &actions, NULL, 1);
	daemon.core.now = SECOND;
	for (size_t at = 0, length; at < size; at += length + 1) {
		const char *end = memchr(text + at, '\n', size - at);
		struct message message;

		length = end ? (size_t)(end - text) - at : size - at;
		if (message_parse(text + at, length, 1000, &message) == MESSAGE_OK)
			serve(&daemon, &message);
	}
	core_free(&daemon.core);
	return 0;
}
