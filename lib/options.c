#include "lib/options.h"

#include "lib/job.h"
#include "lib/values.h"

#include <stdio.h>
#include <string.h>

#define KNOWN_FLAGS (((unsigned)MCAST_PROTECTED << 1) - 1)
#define OPTIONS_SIZE_MAX 4096

static struct value_text format_hex(unsigned number)
{
	struct value_text out;

	snprintf(out.text, sizeof(out.text), "0x%04x", number);
	return out;
}

/* To ignore what a newer caller asks for would do something else than it meant. */
static bool check_known(const struct mcast_options *given, const struct mcast_options *options,
			struct cause *cause)
{
	const unsigned char *bytes = (const unsigned char *)given;
	bool has_newer = options->reserved;

	if (options->flags & ~KNOWN_FLAGS)
		return fail(cause, "libmcast " VERSION " does not know the flags 0x%x",
			    options->flags & ~KNOWN_FLAGS);
	for (size_t i = sizeof(*options); given && i < given->size; i++)
		has_newer |= bytes[i] != 0;
	return !has_newer ||
	       fail(cause, "an option is set that libmcast " VERSION " does not know");
}

bool options_read(const struct mcast_options *given, struct mcast_options *options,
		  struct cause *cause)
{
	enum job_kind kind;
	enum space space;
	uint16_t number;
	uint8_t code;

	*options = (struct mcast_options)MCAST_OPTIONS_INIT;
	if (given && (given->size < sizeof(given->size) || given->size > OPTIONS_SIZE_MAX))
		return fail(cause, "the options were not made with MCAST_OPTIONS_INIT");
	if (given)
		memcpy(options, given,
		       given->size < sizeof(*options) ? given->size : sizeof(*options));
	if (!(options->timeout >= 0 && options->timeout <= TIMEOUT_MAX))
		return fail(cause, "a timeout is at most %g seconds", TIMEOUT_MAX);
	return check_known(given, options, cause) &&
	       (!options->job || job_name_check(options->job, cause)) &&
	       (!options->interface || interface_check(options->interface, cause)) &&
	       (!options->pkey || pkey_parse(format_hex(options->pkey).text, &number, cause)) &&
	       (!options->mlid || mlid_parse(format_hex(options->mlid).text, &number, cause)) &&
	       (!options->space || space_is_both(options->space) ||
		space_parse(options->space, &space, cause)) &&
	       (!options->rate || rate_parse(options->rate, &code, cause)) &&
	       (!options->mtu || mtu_parse(options->mtu, &code, cause)) &&
	       (!options->state || text_is_printable(options->state) ||
		fail(cause, "'%s' is not a state", options->state)) &&
	       (!options->kind || job_kind_parse(options->kind, &kind, cause));
}

static void set_if(json_t *parameters, bool wanted, const char *key, json_t *value)
{
	if (wanted)
		json_object_set(parameters, key, value);
	json_decref(value);
}

json_t *options_encode(const struct mcast_options *options, enum reach reach)
{
	json_t *out = json_object();
	unsigned flags = options->flags;

	set_if(out, flags & MCAST_FOR_USER, "uid", json_integer(options->uid));
	if (reach >= TO_MATCH) {
		set_if(out, options->interface, "interface", json_string(options->interface));
		set_if(out, options->pkey, "pkey", json_string(format_hex(options->pkey).text));
		set_if(out, options->space, "space", json_string(options->space));
	}
	if (reach >= TO_HOLD) {
		set_if(out, flags & MCAST_SEND_ONLY, "sendOnly", json_true());
		set_if(out, flags & MCAST_REQUIRE_FULL, "requireFull", json_true());
		set_if(out, flags & MCAST_NO_WAIT, "noWait", json_true());
		set_if(out, options->rate, "rate", json_string(options->rate));
		set_if(out, options->mtu, "mtu", json_string(options->mtu));
		set_if(out, options->timeout > 0, "timeout", json_real(options->timeout));
	}
	if (reach == TO_HOLD)
		set_if(out, options->mlid, "mlid", json_string(format_hex(options->mlid).text));
	if (reach >= TO_ALLOCATE) {
		set_if(out, options->kind, "kind", json_string(options->kind));
		set_if(out, options->count, "count", json_integer(options->count));
		set_if(out, options->ttl, "ttl", json_integer(options->ttl));
	}
	return out;
}

json_t *options_narrow(json_t *parameters, const struct mcast_options *options)
{
	set_if(parameters, options->flags & MCAST_PROTECTED, "protected", json_true());
	set_if(parameters, options->state, "state", json_string(options->state));
	set_if(parameters, options->job, "job", json_string(options->job));
	return parameters;
}

json_t *options_for_watch(const struct mcast_options *options)
{
	return options_narrow(options->job ? options_encode(options, TO_LOOK_UP) : json_object(),
			      options);
}
