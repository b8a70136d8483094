/* The public calls of libmcast: options to parameters, and answers to callbacks. */
#include "lib/client.h"
#include "lib/job.h"
#include "lib/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct decoded_group {
	struct mcast_group public;
	json_t *json;
};

struct listener {
	struct mcast *handle;
	mcast_callback *callback;
	void *context;
	bool is_join; /* every group must end up held, so the whole answer is read */
	int status;
};

static const char *text_field(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static unsigned number_field(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);

	if (json_is_string(value))
		return (unsigned)strtoul(json_string_value(value), NULL, 16);
	return (unsigned)json_integer_value(value);
}

static struct mcast_group decode_group(const json_t *json)
{
	struct mcast_group group = {
		.group = text_field(json, "group"),
		.interface = text_field(json, "interface"),
		.space = text_field(json, "space"),
		.state = text_field(json, "state"),
		.reason = text_field(json, "reason"),
		.detail = text_field(json, "detail"),
		.membership = text_field(json, "membership"),
		.mgid = text_field(json, "mgid"),
		.device = text_field(json, "device"),
		.rate = json_number_value(json_object_get(json, "rate")),
		.qkey = number_field(json, "qkey"),
		.port = number_field(json, "port"),
		.mlid = number_field(json, "mlid"),
		.pkey = number_field(json, "pkey"),
		.pkey_index = number_field(json, "pkeyIndex"),
		.gid_index = number_field(json, "gidIndex"),
		.sl = number_field(json, "sl"),
		.mtu = number_field(json, "mtu"),
		.generation = number_field(json, "generation"),
		.send_only = json_is_true(json_object_get(json, "sendOnly")),
		.protection = text_field(json, "protection"),
	};
	struct gid mgid;

	if (group.mgid && gid_parse(group.mgid, &mgid))
		memcpy(group.mgid_bytes, mgid.bytes, sizeof(mgid.bytes));
	return group;
}

json_t *group_as_json(const struct mcast_group *group)
{
	return ((const struct decoded_group *)group)->json;
}

static bool hear_groups(json_t *parameters, void *context)
{
	struct listener *listener = context;
	size_t index;
	json_t *json;

	json_array_foreach(json_object_get(parameters, "groups"), index, json) {
		struct decoded_group decoded = { decode_group(json), json };
		const struct mcast_group *group = &decoded.public;

		/* Callers are promised these two, whatever is at the other end. */
		if (!group->state || !group->space) {
			listener->status =
				client_fail(listener->handle, MCAST_NO_DAEMON, "no-daemon",
					    "cannot understand mcastd: a group in its answer has "
					    "no state or space");
			return false;
		}
		if (!listener->status && json_is_true(json_object_get(json, "unmet")))
			listener->status = client_fail(listener->handle, MCAST_FAILED,
						       group->reason ? group->reason : "refused",
						       "%s", group->detail ? group->detail : "");
		if (listener->callback && listener->callback(group, listener->context)) {
			listener->callback = NULL;
			if (!listener->is_join)
				return false;
		}
	}
	return true;
}

static int invalid(struct mcast *handle, const struct cause *cause)
{
	return client_fail(handle, MCAST_INVALID, "invalid-argument", "%s", cause->text);
}

static struct value_text format_hex(unsigned number)
{
	struct value_text out;

	snprintf(out.text, sizeof(out.text), "0x%04x", number);
	return out;
}

/* Copies what the caller's version of the structure has, and checks it without the daemon. */
static bool read_options(const struct mcast_options *given, struct mcast_options *options,
			 struct cause *cause)
{
	enum job_kind kind;
	enum space space;
	uint16_t number;
	uint8_t code;

	*options = (struct mcast_options)MCAST_OPTIONS_INIT;
	if (given && given->size < sizeof(given->size))
		return fail(cause, "the options were not made with MCAST_OPTIONS_INIT");
	if (given)
		memcpy(options, given,
		       given->size < sizeof(*options) ? given->size : sizeof(*options));
	if (!(options->timeout >= 0 && options->timeout <= TIMEOUT_MAX))
		return fail(cause, "a timeout is at most %g seconds", TIMEOUT_MAX);
	return (!options->interface || interface_check(options->interface, cause)) &&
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

/* Each method's parameters include those of the one before. */
enum reach { TO_LOOK_UP, TO_MATCH, TO_HOLD, TO_ALLOCATE };

static void set_if(json_t *parameters, bool wanted, const char *key, json_t *value)
{
	if (wanted)
		json_object_set(parameters, key, value);
	json_decref(value);
}

static json_t *encode_options(const struct mcast_options *options, enum reach reach)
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
		set_if(out, flags & MCAST_UNTIL_EXIT, "untilExit", json_true());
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

static int call_with(const char *method, const char *key, json_t *subject, enum reach reach,
		     const struct mcast_options *given, struct listener *listener)
{
	struct mcast_options options;
	struct cause cause;
	json_t *parameters;
	int status;

	if (!read_options(given, &options, &cause)) {
		json_decref(subject);
		return invalid(listener->handle, &cause);
	}
	parameters = encode_options(&options, reach);
	json_object_set_new(parameters, key, subject);
	set_if(parameters, options.flags & MCAST_PROTECTED && !strcmp(method, "List"), "protected",
	       json_true());
	set_if(parameters, options.state && !strcmp(method, "List"), "state",
	       json_string(options.state));
	status = client_call(listener->handle, method, parameters,
			     (options.timeout > 0 ? options.timeout : DEFAULT_TIMEOUT) +
				     DAEMON_PATIENCE,
			     hear_groups, listener);
	return status ? status : listener->status;
}

static int call_for_groups(const char *method, const char *const *groups, enum reach reach,
			   const struct mcast_options *options, struct listener listener)
{
	json_t *array = json_array();
	struct range range;
	struct cause cause;

	for (; groups && *groups; groups++) {
		if (!range_parse(*groups, &range, &cause)) {
			json_decref(array);
			return invalid(listener.handle, &cause);
		}
		json_array_append_new(array, json_string(*groups));
	}
	return call_with(method, "groups", array, reach, options, &listener);
}

static int call_for_job(const char *method, const char *job, enum reach reach,
			const struct mcast_options *options, struct listener listener)
{
	struct cause cause;

	if (!job_name_check(job ? job : "", &cause))
		return invalid(listener.handle, &cause);
	return call_with(method, "job", json_string(job), reach, options, &listener);
}

static struct listener listen_with(struct mcast *handle, mcast_callback *callback, void *context)
{
	return (struct listener){ .handle = handle, .callback = callback, .context = context };
}

int mcast_map(struct mcast *handle, const char *group, const struct mcast_options *given,
	      char mgid[MCAST_GID_TEXT_SIZE])
{
	struct mapping mapping = { LINK_INFINIBAND, PKEY_DEFAULT, SCOPE_LINK };
	enum space space = SPACE_IPOIB;
	struct mcast_options options;
	struct range range;
	struct cause cause;
	struct gid mapped;

	if (!read_options(given, &options, &cause) ||
	    !range_parse(group ? group : "", &range, &cause) ||
	    (options.space && !space_parse(options.space, &space, &cause)))
		return invalid(handle, &cause);
	if (range.count > 1 || options.scope > 15) {
		fail(&cause,
		     range.count > 1 ? "give one group, not a range" : "a scope is 1 to 15");
		return invalid(handle, &cause);
	}
	if (options.pkey && address_pkey(&range.first) &&
	    address_pkey(&range.first) != (options.pkey | PKEY_FULL)) {
		fail(&cause, "%s belongs to partition 0x%04x, but 0x%04x was asked for", group,
		     address_pkey(&range.first), options.pkey | PKEY_FULL);
		return invalid(handle, &cause);
	}
	if (options.pkey)
		mapping.pkey = (uint16_t)options.pkey;
	if (options.scope)
		mapping.scope = (uint8_t)options.scope;
	mapped = mgid_map(&range.first, space, &mapping);
	snprintf(mgid, MCAST_GID_TEXT_SIZE, "%.45s", gid_format(&mapped).text);
	return MCAST_OK;
}

int mcast_join(struct mcast *handle, const char *const *groups, const struct mcast_options *options,
	       mcast_callback *callback, void *context)
{
	struct listener listener = listen_with(handle, callback, context);

	listener.is_join = true;
	return call_for_groups("Join", groups, TO_HOLD, options, listener);
}

int mcast_leave(struct mcast *handle, const char *const *groups,
		const struct mcast_options *options, mcast_callback *callback, void *context)
{
	return call_for_groups("Leave", groups, TO_MATCH, options,
			       listen_with(handle, callback, context));
}

int mcast_list(struct mcast *handle, const char *const *groups, const struct mcast_options *options,
	       mcast_callback *callback, void *context)
{
	return call_for_groups("List", groups, TO_MATCH, options,
			       listen_with(handle, callback, context));
}

int mcast_alloc(struct mcast *handle, const char *job, const struct mcast_options *options,
		mcast_callback *callback, void *context)
{
	return call_for_job("Alloc", job, TO_ALLOCATE, options,
			    listen_with(handle, callback, context));
}

int mcast_lookup(struct mcast *handle, const char *job, const struct mcast_options *options,
		 mcast_callback *callback, void *context)
{
	return call_for_job("Lookup", job, TO_LOOK_UP, options,
			    listen_with(handle, callback, context));
}

int mcast_release(struct mcast *handle, const char *job, const struct mcast_options *options,
		  mcast_callback *callback, void *context)
{
	return call_for_job("Release", job, TO_LOOK_UP, options,
			    listen_with(handle, callback, context));
}

int mcast_watch_with(struct mcast *handle, const struct mcast_options *given,
		     mcast_callback *callback, void *context)
{
	struct listener listener = listen_with(handle, callback, context);
	struct mcast_options options;
	struct cause cause;
	json_t *parameters;
	int status;

	if (!read_options(given, &options, &cause))
		return invalid(handle, &cause);
	parameters = json_object();
	set_if(parameters, options.flags & MCAST_PROTECTED, "protected", json_true());
	status = client_call(handle, "Watch", parameters, WAIT_FOREVER, hear_groups, &listener);
	return status ? status : listener.status;
}

int mcast_watch(struct mcast *handle, mcast_callback *callback, void *context)
{
	return mcast_watch_with(handle, NULL, callback, context);
}
