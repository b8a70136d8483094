#include "lib/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

const char *socket_path_choose(const char *given)
{
	const char *inherited = secure_getenv("MCASTD_SOCKET");

	if (given)
		return given;
	return inherited && *inherited ? inherited : DEFAULT_SOCKET;
}

struct mcast *mcast_new(const char *socket_path)
{
	struct mcast *handle = calloc(1, sizeof(*handle));

	if (!handle)
		return NULL;
	handle->socket = -1;
	handle->socket_path = strdup(socket_path_choose(socket_path));
	if (handle->socket_path)
		return handle;
	free(handle);
	return NULL;
}

void client_disconnect(struct mcast *handle)
{
	if (handle->socket >= 0)
		close(handle->socket);
	handle->socket = -1;
	buffer_clear(&handle->input);
}

void mcast_free(struct mcast *handle)
{
	if (!handle)
		return;
	client_disconnect(handle);
	json_decref(handle->last_reply);
	free(handle->socket_path);
	free(handle->detail);
	free(handle);
}

const char *mcast_reason(const struct mcast *handle)
{
	return handle->reason;
}

const char *mcast_detail(const struct mcast *handle)
{
	return handle->detail ? handle->detail : "";
}

int client_fail(struct mcast *handle, int status, const char *reason, const char *format, ...)
{
	va_list arguments;
	char *detail;

	va_start(arguments, format);
	if (vasprintf(&detail, format, arguments) < 0)
		detail = NULL;
	va_end(arguments);
	snprintf(handle->reason, sizeof(handle->reason), "%s", reason);
	free(handle->detail);
	handle->detail = detail;
	return status;
}

static int unreachable(struct mcast *handle, const char *what, const char *why)
{
	char path[256];

	return client_fail(handle, MCAST_NO_DAEMON, "no-daemon", "%s mcastd at %s: %s", what,
			   text_escape(handle->socket_path, path, sizeof(path)), why);
}

static int open_socket(struct mcast *handle, double patience)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval to_send = { .tv_sec = (time_t)DAEMON_PATIENCE };
	struct timeval to_receive = { .tv_sec = patience < 0 ? 0 : (time_t)(patience + 0.999) };
	int result;

	if (strlen(handle->socket_path) >= sizeof(address.sun_path))
		return client_fail(handle, MCAST_INVALID, "invalid-argument",
				   "the socket's path is longer than %zu bytes",
				   sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, handle->socket_path, strlen(handle->socket_path));
	handle->socket = socket(
		AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (patience != 0 ? 0 : SOCK_NONBLOCK), 0);
	if (handle->socket < 0)
		return client_fail(handle, MCAST_FAILED, "system", "cannot make a socket: %m");
	setsockopt(handle->socket, SOL_SOCKET, SO_SNDTIMEO, &to_send, sizeof(to_send));
	setsockopt(handle->socket, SOL_SOCKET, SO_RCVTIMEO, &to_receive, sizeof(to_receive));
	do
		result = connect(handle->socket, (struct sockaddr *)&address, sizeof(address));
	while (result && errno == EINTR);
	if (result && (errno == ENOENT || errno == ECONNREFUSED))
		return unreachable(handle, "cannot reach", "it is not running");
	return result ? unreachable(handle, "cannot reach", strerror(errno)) : MCAST_OK;
}

static int send_call(struct mcast *handle, const char *method, json_t *parameters)
{
	json_t *call = json_pack("{s:s+, s:O, s:b}", "method", "io.mcastd.", method, "parameters",
				 parameters, "more", true);
	struct buffer output = { 0 };
	bool built = call && buffer_add_json(&output, call) && buffer_add(&output, "", 1);

	/* A daemon that refuses the call hangs up, but says why first: read on after an error. */
	while (built && buffer_length(&output))
		if (buffer_send(&output, handle->socket) < 0 && errno != EINTR)
			break;
	buffer_clear(&output);
	json_decref(call);
	return built ? MCAST_OK : client_fail(handle, MCAST_FAILED, "system", "out of memory");
}

/* Unless it WAITS, *MESSAGE stays NULL when none is there yet. */
static int receive_message(struct mcast *handle, bool waits, json_t **message)
{
	const char *text;
	size_t length;

	while (!(text = buffer_message(&handle->input, &length))) {
		ssize_t received = buffer_receive(&handle->input, handle->socket);

		if (received < 0 && errno == EAGAIN)
			return !waits ? MCAST_OK
				      : unreachable(handle, "no answer from",
						    "it is stopped or stuck");
		if (!received || (received < 0 && errno != EINTR))
			return unreachable(handle, "lost", "it closed the connection");
	}
	*message = json_loadb(text, length, 0, NULL);
	buffer_consume(&handle->input, length + 1);
	if (json_is_object(*message))
		return MCAST_OK;
	return unreachable(handle, "cannot understand", "the answer is not a JSON object");
}

static int take_error(struct mcast *handle, const char *error)
{
	const char *reason = "protocol", *detail = error;
	bool invalid = !strcmp(error, "io.mcastd.InvalidArgument");

	json_unpack(handle->last_reply, "{s?s, s?s}", "reason", &reason, "detail", &detail);
	return client_fail(handle, invalid ? MCAST_INVALID : MCAST_FAILED, reason, "%s", detail);
}

int client_receive(struct mcast *handle, bool waits, enum receipt *receipt)
{
	json_t *message = NULL;
	int status = receive_message(handle, waits, &message);
	const char *error = json_string_value(json_object_get(message, "error"));

	*receipt = !message						 ? RECEIVED_NOTHING
		   : json_is_true(json_object_get(message, "continues")) ? RECEIVED_PART
									 : RECEIVED_LAST;
	json_decref(handle->last_reply);
	handle->last_reply = json_incref(json_object_get(message, "parameters"));
	if (error)
		status = take_error(handle, error);
	json_decref(message);
	return status;
}

static int receive_answer(struct mcast *handle, reply_handler *handler, void *context)
{
	enum receipt receipt;
	int status;

	do
		status = client_receive(handle, true, &receipt);
	while (!status && (!handler || handler(handle->last_reply, context)) &&
	       receipt == RECEIVED_PART);
	return status;
}

int client_begin(struct mcast *handle, const char *method, json_t *parameters, double patience)
{
	int status;

	client_fail(handle, MCAST_OK, "", "%s", "");
	status = open_socket(handle, patience);
	return status ? status : send_call(handle, method, parameters);
}

/* One connection a call: an idle handle costs the daemon nothing, and outlives its restarts. */
int client_call(struct mcast *handle, const char *method, json_t *parameters, double patience,
		reply_handler *handler, void *context)
{
	int status;

	if (handle->socket >= 0) {
		json_decref(parameters);
		return client_fail(handle, MCAST_INVALID, "invalid-argument",
				   "a callback must not use the handle that called it");
	}
	status = client_begin(handle, method, parameters, patience);
	json_decref(parameters);
	if (!status)
		status = receive_answer(handle, handler, context);
	client_disconnect(handle);
	return status;
}
