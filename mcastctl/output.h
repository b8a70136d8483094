/* Printing that all verbs share: JSON, errors and notes. */
#pragma once

#include "mcastctl/verbs.h"

/* One line. Takes the value over. */
void print_json(json_t *value);

/* To stderr, with control characters escaped. */
void print_note(const char *format, ...) PRINTF_LIKE(1);

/* FIELDS, which may be NULL and is taken over, go beside the error in JSON. */
void print_error(const struct invocation *call, const char *reason, const char *detail,
		 json_t *fields);

/* Prints the handle's error if STATUS is one. Returns STATUS. */
int report(const struct invocation *call, int status);

/* Calls a method that has one reply, which is then call->handle->last_reply. */
int ask(const struct invocation *call, const char *method, json_t *parameters);

/* Interface, partition and space. NULL, with the error printed, if one or a group is wrong. */
json_t *match_parameters(const struct invocation *call);

const char *text_of(const json_t *object, const char *key);

/* Any field as text for people: "-" for null. Valid until the eighth next call. */
const char *show(const json_t *object, const char *key);

/* The same for an MGID, so that it is read as that again. */
const char *show_mgid(const json_t *group, const char *key);
