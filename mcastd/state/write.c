#include "mcastd/state/saved.h"

#include <inttypes.h>

static const char *const kind_names[] = {
	[HOLDER_USER] = "user", [HOLDER_JOB] = "job", [HOLDER_PROCESS] = "process"
};

static void add_line(struct buffer *out, json_t *record)
{
	if (!buffer_add_json(out, must_have(record)) || !buffer_add_text(out, "\n"))
		abort();
	json_decref(record);
}

void saved_write_header(struct buffer *out, const char *boot)
{
	add_line(out, json_pack("{s:s, s:i, s:s}", "format", "mcastd-state", "version",
				STATE_VERSION, "boot", boot));
}

/* A job's holds count only once its allocation has succeeded as a whole. */
static bool is_saved(const struct hold *hold)
{
	return !hold->doomed && !(hold->provisional && hold->selection->terms.job);
}

static bool extends(const struct hold *first, const struct range *range, const struct hold *next)
{
	struct address expected = range_at(range, range->count);

	return is_saved(next) && next->selection == first->selection &&
	       !first->selection->terms.job && range->count < RANGE_MAX &&
	       !address_compare(&next->address, &expected);
}

static json_t *pack_terms(const struct terms *terms, unsigned index)
{
	return json_pack("{s:s, s:i, s:s?, s:b, s:b, s:s, s:s, s:s?, s:i, s:[]}", "interface",
			 terms->interface, "pkey", terms->pkey, "space",
			 terms->space ? space_name(terms->space) : NULL, "sendOnly",
			 terms->send_only, "requireFull", terms->require_full, "rate",
			 rate_format(terms->rate).text, "mtu", mtu_format(terms->mtu).text, "kind",
			 terms->job ? job_kind_name(terms->job) : NULL, "index", index, "groups");
}

static json_t *pack_holds(const struct holder *holder)
{
	json_t *holds = json_array(), *groups = NULL;
	const struct selection *selection = NULL;

	for (const struct hold *hold = TAILQ_FIRST(&holder->holds), *next; hold; hold = next) {
		struct range range = { hold->address, 1 };

		next = TAILQ_NEXT(hold, entry);
		if (!is_saved(hold))
			continue;
		for (; next && extends(hold, &range, next); next = TAILQ_NEXT(next, entry))
			range.count++;
		if (!selection || hold->selection != selection || hold->selection->terms.job) {
			json_t *entry = pack_terms(&hold->selection->terms, hold->index);

			selection = hold->selection;
			groups = json_object_get(entry, "groups");
			json_array_append_new(holds, entry);
		}
		json_array_append_new(groups, json_string(range_format(&range).text));
	}
	return holds;
}

void saved_write_holder(struct buffer *out, const struct holder *holder, bool is_gone)
{
	const struct identity *who = &holder->identity;

	add_line(out, json_pack("{s:s, s:I, s:i, s:s?, s:I, s:I, s:o}", "holder",
				kind_names[who->kind], "uid", (json_int_t)who->uid, "pid", who->pid,
				"job", who->name, "started", (json_int_t)holder->started, "expires",
				(json_int_t)(holder->expires_at == NEVER ? 0 : holder->expires_at),
				"holds", is_gone ? json_array() : pack_holds(holder)));
}

/* There are thousands of these and they hold no user's text, so they are printed directly. */
void saved_write_group(struct buffer *out, const struct stored_membership *stored, bool is_gone)
{
	buffer_printf(out,
		      "{\"mgid\":\"%s\",\"port\":\"0x%016" PRIx64
		      "\",\"pkey\":%u,\"space\":\"%s\"%s",
		      gid_format(&stored->mgid).text, stored->port_guid, stored->pkey,
		      space_name(stored->space), stored->is_job_assigned ? ",\"job\":true" : "");
	if (is_gone) {
		buffer_add_text(out, ",\"gone\":true}\n");
		return;
	}
	if (stored->is_job_assigned)
		buffer_printf(out, ",\"assigned\":\"%s\",\"birth\":%" PRIu64 "%s%s",
			      gid_format(&stored->assigned_mgid).text, stored->birth & INT64_MAX,
			      stored->is_owner ? ",\"owner\":true" : "",
			      stored->published ? ",\"published\":true" : "");
	buffer_printf(out,
		      ",\"mlid\":%u,\"mtu\":%u,\"rate\":%u,\"generation\":%u,\"print\":%u%s%s}\n",
		      stored->mlid, stored->mtu, stored->rate, stored->generation,
		      stored->fingerprint, stored->send_only ? ",\"sendOnly\":true" : "",
		      stored->lost ? ",\"lost\":true" : "");
}
