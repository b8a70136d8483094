/* A queue of bytes that carries Varlink messages: JSON objects, each ended by NUL. */
#pragma once

#include "lib/text.h"

#include <jansson.h>
#include <sys/types.h>

struct buffer {
	char *data;
	size_t start, end, capacity;
	size_t scanned; /* this many bytes from the start hold no NUL */
};

static inline size_t buffer_length(const struct buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* These return false when memory runs out. */
bool buffer_add(struct buffer *buffer, const void *data, size_t length);
bool buffer_add_text(struct buffer *buffer, const char *text);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
bool buffer_add_json(struct buffer *buffer, const json_t *value);

/* An emptied buffer gives its memory back. */
void buffer_consume(struct buffer *buffer, size_t length);
void buffer_clear(struct buffer *buffer);

/* The first whole message, or NULL. It stays until its length and its NUL are consumed. */
const char *buffer_message(struct buffer *buffer, size_t *length);

/* As recv and send, but for one piece, and never raising SIGPIPE. */
ssize_t buffer_receive(struct buffer *buffer, int socket);
ssize_t buffer_send(struct buffer *buffer, int socket);
