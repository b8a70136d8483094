#include "mcastd/state/saved.h"

#include "mcastd/json_out.h"

static const char *const kind_names[] = {
	[HOLDER_USER] = "user", [HOLDER_JOB] = "job", [HOLDER_PROCESS] = "process"
};

static void add_line(struct buffer *out, json_t *record)
{
	json_out_tree(&(struct json_out){ .buffer = out }, NULL, record);
	buffer_add_text(out, "\n");
}

void saved_write_header(struct buffer *out, const char *boot)
{
	add_line(out, json_pack("{s:s, s:i, s:s}", "format", "mcastd-state", "version",
				STATE_VERSION, "boot", boot));
}

/* A job's holds count only once its allocation has succeeded as a whole. */
static bool is_saved(const struct hold_view *hold)
{
	return !hold->is_doomed && !(hold->is_provisional && hold->terms->job);
}

static bool extends(const struct hold_view *first, const struct range *range,
		    const struct hold *hold)
{
	struct address expected = range_at(range, range->count);
	struct hold_view next = hold_view(hold);

	return is_saved(&next) && next.terms == first->terms && !first->terms->job &&
	       range->count < RANGE_MAX && !address_compare(next.address, &expected);
}

static json_t *pack_terms(const struct terms *terms, unsigned index)
{
	return json_pack("{s:s, s:i, s:s?, s:b, s:b, s:s, s:s, s:s?, s:i, s:o*, s:[]}", "interface",
			 terms->interface, "pkey", terms->pkey, "space",
			 terms->space ? space_name(terms->space) : NULL, "sendOnly",
			 terms->send_only, "requireFull", terms->require_full, "rate",
			 rate_format(terms->rate).text, "mtu", mtu_format(terms->mtu).text, "kind",
			 terms->job ? job_kind_name(terms->job) : NULL, "index", index, "mlid",
			 terms->mlid ? json_sprintf("0x%04x", terms->mlid) : NULL, "groups");
}

static json_t *pack_holds(const struct hold *first)
{
	json_t *holds = json_array(), *groups = NULL;
	const struct terms *terms = NULL;

	for (const struct hold *next = first; next;) {
		struct hold_view hold = hold_view(next);
		struct range range = { *hold.address, 1 };

		next = hold.next_of_holder;
		if (!is_saved(&hold))
			continue;
		for (; next && extends(&hold, &range, next); next = hold_view(next).next_of_holder)
			range.count++;
		if (!terms || hold.terms != terms || terms->job) {
			json_t *entry = pack_terms(hold.terms, hold.index);

			terms = hold.terms;
			groups = json_object_get(entry, "groups");
			json_array_append_new(holds, entry);
		}
		json_array_append_new(groups, json_string(range_format(&range).text));
	}
	return holds;
}

void saved_write_holder(struct buffer *out, const struct holder *holder, bool is_gone)
{
	struct holder_view view = holder_view(holder);
	const struct identity *who = view.identity;

	add_line(out, json_pack("{s:s, s:I, s:i, s:s?, s:I, s:I, s:o}", "holder",
				kind_names[who->kind], "uid", (json_int_t)who->uid, "pid", who->pid,
				"job", who->name, "started", (json_int_t)view.started, "expires",
				(json_int_t)(view.expires_at == NEVER ? 0 : view.expires_at),
				"holds", pack_holds(is_gone ? NULL : view.first_hold)));
}

static void add_if(struct json_out *out, const char *key, bool flag)
{
	if (flag)
		json_out_flag(out, key, true);
}

static void add_details(struct json_out *out, const struct stored_membership *stored)
{
	if (stored->is_job_assigned) {
		json_out_text(out, "assigned", gid_format(&stored->assigned_mgid).text);
		json_out_number(out, "birth", stored->birth & INT64_MAX);
		add_if(out, "owner", stored->is_owner);
		add_if(out, "published", stored->published);
	}
	json_out_number(out, "mlid", stored->mlid);
	json_out_number(out, "mtu", stored->mtu);
	json_out_number(out, "rate", stored->rate);
	json_out_number(out, "generation", stored->generation);
	json_out_number(out, "print", stored->fingerprint);
	add_if(out, "sendOnly", stored->send_only);
	add_if(out, "lost", stored->lost);
}

void saved_write_group(struct buffer *out, const struct stored_membership *stored, bool is_gone)
{
	struct json_out line = { .buffer = out };

	json_out_open(&line, NULL, '{');
	json_out_text(&line, "mgid", gid_format(&stored->mgid).text);
	json_out_hex(&line, "port", stored->port_guid, 16);
	json_out_number(&line, "pkey", stored->pkey);
	json_out_text(&line, "space", space_name(stored->space));
	add_if(&line, "job", stored->is_job_assigned);
	add_if(&line, "gone", is_gone);
	if (!is_gone)
		add_details(&line, stored);
	json_out_close(&line, '}');
	buffer_add_text(out, "\n");
}
