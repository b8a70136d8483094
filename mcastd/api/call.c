#include "mcastd/api/call.h"

#include <stdarg.h>

void *call_defer(struct call *call, const struct task *task, size_t state_size)
{
	call->task = task;
	call->state = allocate(1, state_size);
	return call->state;
}

bool call_is_late(const struct call *call)
{
	return call->deadline <= call->daemon->core.now;
}

static void send_last(struct call *call, json_t *message)
{
	buffer_add_json(call->output, must_have(message));
	buffer_add(call->output, "", 1);
	json_decref(message);
	call->is_done = true;
}

void call_reply(struct call *call, json_t *parameters)
{
	send_last(call, json_pack("{s:o}", "parameters", parameters));
}

bool call_error(struct call *call, const char *name, json_t *parameters)
{
	send_last(call, json_pack("{s:s, s:o}", "error", name, "parameters", parameters));
	return false;
}

static json_t *explanation(const char *reason, const char *detail)
{
	char safe[2048];

	return json_pack("{s:s, s:s}", "reason", reason, "detail",
			 text_escape(detail, safe, sizeof(safe)));
}

bool call_fail(struct call *call, const char *reason, const char *format, ...)
{
	char detail[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	return call_error(call, "io.mcastd.Failed", explanation(reason, detail));
}

bool call_invalid(struct call *call, const char *reason, const char *detail)
{
	return call_error(call, "io.mcastd.InvalidArgument", explanation(reason, detail));
}

static void open_list(struct call *call)
{
	if (!call->list_is_open)
		buffer_add_text(call->output, "{\"parameters\":{\"groups\":[");
	call->list_is_open = true;
}

struct buffer *call_item(struct call *call)
{
	open_list(call);
	if (call->list_has_items)
		buffer_add_text(call->output, ",");
	call->list_has_items = true;
	return call->output;
}

bool call_is_full(const struct call *call)
{
	return buffer_length(call->output) >= BYTES_A_STEP;
}

void call_pause(struct call *call)
{
	static const char ending[] = "]},\"continues\":true}";

	if (!call->more)
		return;
	open_list(call);
	buffer_add(call->output, ending, sizeof(ending));
	call->list_is_open = call->list_has_items = false;
}

void call_end_list(struct call *call, json_t *fields)
{
	const char *key;
	json_t *value;

	open_list(call);
	buffer_add_text(call->output, "]");
	json_object_foreach(fields, key, value) {
		buffer_printf(call->output, ",\"%s\":", key);
		buffer_add_json(call->output, value);
	}
	buffer_add(call->output, "}}", sizeof("}}"));
	json_decref(fields);
	call->is_done = true;
}
