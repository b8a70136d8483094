#include "mcastd/api/message.h"

/* Counted before parsing, since jansson takes tens of bytes for each byte of "[],[],[]". */
static bool is_within_limits(const char *text, size_t length, size_t values_max)
{
	size_t values = 0, depth = 0;
	bool in_string = false;

	for (size_t i = 0; i < length && values <= values_max && depth <= NESTING_MAX; i++) {
		if (text[i] == '"')
			in_string = !in_string;
		else if (in_string)
			i += text[i] == '\\';
		else if (text[i] == '[' || text[i] == '{')
			depth++, values++;
		else if (text[i] == ']' || text[i] == '}')
			depth -= depth > 0;
		else
			values += text[i] == ',';
	}
	return values <= values_max && depth <= NESTING_MAX;
}

static bool is_flag(const json_t *json, const char *key)
{
	const json_t *value = json_object_get(json, key);

	return !value || json_is_null(value) || json_is_boolean(value);
}

enum message_status message_parse(const char *text, size_t length, size_t values_max,
				  struct message *message)
{
	json_t *json, *parameters;

	if (!is_within_limits(text, length, values_max))
		return MESSAGE_TOO_COMPLEX;
	json = json_loadb(text, length, 0, NULL);
	parameters = json_object_get(json, "parameters");
	if (json_is_object(json) && (!parameters || json_is_null(parameters))) {
		parameters = json_object();
		json_object_set_new(json, "parameters", parameters);
	}
	*message = (struct message){
		.json = json,
		.method = json_string_value(json_object_get(json, "method")),
		.parameters = parameters,
		.more = json_is_true(json_object_get(json, "more")),
		.oneway = json_is_true(json_object_get(json, "oneway")),
	};
	if (message->method && json_is_object(parameters) && is_flag(json, "more") &&
	    is_flag(json, "oneway"))
		return MESSAGE_OK;
	json_decref(json);
	return MESSAGE_MALFORMED;
}
