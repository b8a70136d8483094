/* Reads the envelope of a Varlink call, within limits that keep memory bounded. */
#pragma once

#include "lib/text.h"

#include <jansson.h>

#define NESTING_MAX 8

struct message {
	json_t *json; /* owns the rest */
	const char *method;
	json_t *parameters; /* an object */
	bool more, oneway;
};

enum message_status { MESSAGE_OK, MESSAGE_MALFORMED, MESSAGE_TOO_COMPLEX };

/* After MESSAGE_OK, release message->json. */
enum message_status message_parse(const char *text, size_t length, size_t values_max,
				  struct message *message);
