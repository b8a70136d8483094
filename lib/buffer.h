/* A queue of bytes that carries Varlink messages: JSON objects, each ended by NUL. */
#pragma once

#include "lib/text.h"

#include <jansson.h>
#include <string.h>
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
bool buffer_grow(struct buffer *buffer, size_t length);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);
bool buffer_add_json(struct buffer *buffer, const json_t *value);

static inline bool buffer_make_room(struct buffer *buffer, size_t length)
{
	return (buffer->data && length <= buffer->capacity - buffer->end) ||
	       buffer_grow(buffer, length);
}

/* Inline, because JSON is written a few bytes at a time. */
static inline bool buffer_add(struct buffer *buffer, const void *data, size_t length)
{
	if (!buffer_make_room(buffer, length))
		return false;
	memcpy(buffer->data + buffer->end, data, length);
	buffer->end += length;
	return true;
}

static inline bool buffer_add_text(struct buffer *buffer, const char *text)
{
	return buffer_add(buffer, text, strlen(text));
}

/* An emptied buffer gives its memory back. */
void buffer_consume(struct buffer *buffer, size_t length);
void buffer_clear(struct buffer *buffer);

/* The first whole message, or NULL. It stays until its length and its NUL are consumed. */
const char *buffer_message(struct buffer *buffer, size_t *length);

/* As recv and send, but for one piece, and never raising SIGPIPE. */
ssize_t buffer_receive(struct buffer *buffer, int socket);
ssize_t buffer_send(struct buffer *buffer, int socket);
