#include "mcastd/api/call.h"

#include <stdarg.h>

void *call_defer(struct call *call, const struct task *task, size_t state_size)
{
	call->task = task;
	call->state = allocate(1, state_size);
	return call->state;
}

usec call_now(const struct call *call)
{
	return call->service->loop->now;
}

bool call_is_late(const struct call *call)
{
	return call->deadline <= call_now(call);
}

static void end_message(struct call *call)
{
	buffer_add(call->output.buffer, "", 1);
	call->output.needs_comma = call->list_is_open = false;
}

static void send_last(struct call *call, json_t *message)
{
	json_out_tree(&call->output, NULL, message);
	end_message(call);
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

struct json_out *call_item(struct call *call)
{
	if (!call->list_is_open) {
		json_out_open(&call->output, NULL, '{');
		json_out_open(&call->output, "parameters", '{');
		json_out_open(&call->output, "groups", '[');
	}
	call->list_is_open = true;
	return &call->output;
}

bool call_is_full(const struct call *call)
{
	return buffer_length(call->output.buffer) >= BYTES_A_STEP;
}

void call_pause(struct call *call)
{
	if (!call->more)
		return;
	json_out_close(call_item(call), ']');
	json_out_close(&call->output, '}');
	json_out_flag(&call->output, "continues", true);
	json_out_close(&call->output, '}');
	end_message(call);
}

void call_end_list(struct call *call, const size_t *dropped)
{
	json_out_close(call_item(call), ']');
	if (dropped)
		json_out_number(&call->output, "dropped", *dropped);
	json_out_close(&call->output, '}');
	json_out_close(&call->output, '}');
	end_message(call);
	call->is_done = true;
}
