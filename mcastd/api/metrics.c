/* Metrics: the core's counters, named and typed for Prometheus. */
#include "mcastd/api/methods.h"

static const char *const operation_names[SA_OPERATION_COUNT] = {
	[SA_GET_GROUP] = "get-group",
	[SA_GET_MEMBERSHIP] = "get-membership",
	[SA_LIST_GROUPS] = "list-groups",
	[SA_LIST_MEMBERSHIPS] = "list-memberships",
	[SA_SET_MEMBERSHIP] = "set-membership",
	[SA_DELETE_MEMBERSHIP] = "delete-membership",
	[SA_LIST_SERVICES] = "list-services",
	[SA_SET_SERVICE] = "set-service",
	[SA_DELETE_SERVICE] = "delete-service",
	[SA_GET_SWITCH] = "list-switches",
	[SA_JOIN_EXISTING] = "join-existing",
	[SA_GET_SERVICE] = "get-service",
	[SA_GET_LINK] = "get-link",
};

/* Returns the array for its samples. */
static json_t *add_metric(json_t *metrics, const char *name, const char *type, const char *help)
{
	json_t *samples = json_array();

	json_array_append_new(metrics, json_pack("{s:s+, s:s, s:s, s:o}", "name", "mcastd_", name,
						 "type", type, "help", help, "samples", samples));
	return samples;
}

static void add_sample(json_t *samples, const char *suffix, json_t *labels, double value)
{
	json_array_append_new(samples, json_pack("{s:s, s:o, s:f}", "suffix", suffix, "labels",
						 labels ? labels : json_object(), "value", value));
}

static void add_counter(json_t *metrics, const char *name, uint64_t value, const char *help)
{
	add_sample(add_metric(metrics, name, "counter", help), "", NULL, (double)value);
}

static double seconds(usec span)
{
	return (double)span / (double)SECOND;
}

static void add_group_count(json_t *samples, const struct counters *counters, enum state state,
			    enum reason reason)
{
	add_sample(samples, "",
		   json_pack("{s:s, s:s}", "state", state_name(state), "reason",
			     reason ? reason_name(reason) : ""),
		   (double)counters->groups[state][reason]);
}

static void add_groups(json_t *metrics, const struct counters *counters)
{
	json_t *samples = add_metric(metrics, "groups", "gauge",
				     "Groups that are held, by state and reason.");

	add_group_count(samples, counters, STATE_JOINED, REASON_NONE);
	for (enum reason reason = REASON_NONE; reason < REASON_COUNT; reason++)
		add_group_count(samples, counters, reason_state(reason), reason);
}

static void add_requests(json_t *metrics, const struct counters *counters)
{
	json_t *samples = add_metric(metrics, "sa_requests_total", "counter",
				     "Requests for the SA. The kernel may answer a join or a leave "
				     "itself, or repeat it.");

	add_sample(samples, "", json_pack("{s:s}", "kind", "join"), (double)counters->joins);
	add_sample(samples, "", json_pack("{s:s}", "kind", "leave"), (double)counters->leaves);
	for (size_t i = 0; i < SA_OPERATION_COUNT; i++)
		add_sample(samples, "", json_pack("{s:s}", "kind", operation_names[i]),
			   (double)counters->sa_requests[i]);
}

static void add_outages(json_t *metrics, const struct counters *counters)
{
	json_t *samples =
		add_metric(metrics, "outage_seconds", "histogram",
			   "Time from noticing the loss of a membership to having it again.");

	for (size_t i = 0; i < OUTAGE_BUCKETS; i++)
		add_sample(samples, "_bucket",
			   json_pack("{s:o}", "le", json_sprintf("%g", seconds(outage_bounds[i]))),
			   (double)counters->outages[i]);
	add_sample(samples, "_bucket", json_pack("{s:s}", "le", "+Inf"), (double)counters->rejoins);
	add_sample(samples, "_sum", NULL, seconds(counters->outage_total));
	add_sample(samples, "_count", NULL, (double)counters->rejoins);
}

static void add_protection(json_t *metrics, const struct core *core)
{
	json_t *samples =
		add_metric(metrics, "protected_groups", "gauge",
			   "Groups that other programs have joined, by their protection.");
	struct port_protection_view total = { 0 };

	for (const struct port_facts *port = NULL; (port = core_next_port(core, port));) {
		struct port_protection_view view = port_protection_view(core, port->id);

		for (size_t i = 0; i < COUNT_OF(view.counts); i++)
			total.counts[i] += view.counts[i];
		total.excess += view.excess;
	}
	for (enum protection_state state = 0; state < PROTECTION_ENDED; state++)
		add_sample(samples, "", json_pack("{s:s}", "protection", protection_name(state)),
			   (double)total.counts[state]);
	add_sample(add_metric(metrics, "unprotected_groups", "gauge",
			      "Groups of other programs that are past the limit for a port."),
		   "", NULL, (double)total.excess);
}

static void add_trait(json_t *samples, const struct port_facts *port, const char *trait,
		      enum answer answer)
{
	if (answer != ANSWER_UNKNOWN)
		add_sample(samples, "",
			   json_pack("{s:o, s:s}", "port",
				     json_sprintf("%s:%u", port->device, port->number), "trait",
				     trait),
			   answer == ANSWER_YES);
}

static void add_traits(json_t *metrics, const struct core *core)
{
	json_t *samples =
		add_metric(metrics, "sa_trait", "gauge",
			   "What each port has found its SA to do; absent until it is known.");

	for (const struct port_facts *port = NULL; (port = core_next_port(core, port));) {
		struct sa_traits traits = port_traits(core, port->id);

		add_trait(samples, port, "grants-mlid", traits.grants_mlid);
		add_trait(samples, port, "honours-scope", traits.honours_scope);
		add_trait(samples, port, "answers-tables", traits.answers_tables);
		add_trait(samples, port, "limits-groups",
			  traits.group_limit ? ANSWER_YES : ANSWER_UNKNOWN);
		add_trait(samples, port, "bypassed", traits.is_bypassed ? ANSWER_YES : ANSWER_NO);
	}
}

void method_metrics(struct call *call)
{
	const struct counters *counters = core_counters(call->core);
	json_t *metrics = json_array();

	add_groups(metrics, counters);
	add_protection(metrics, call->core);
	add_traits(metrics, call->core);
	add_counter(metrics, "rejoins_total", counters->rejoins,
		    "Memberships regained after a loss.");
	add_counter(metrics, "mlid_changes_total", counters->mlid_changes,
		    "Re-joins that ended with another MLID.");
	add_outages(metrics, counters);
	add_requests(metrics, counters);
	add_counter(metrics, "sa_timeouts_total", counters->sa_timeouts,
		    "Queries of the daemon's own that the SA never answered.");
	add_counter(metrics, "port_resets_total", counters->port_resets,
		    "Port events that dropped all memberships.");
	add_counter(metrics, "audits_total", counters->audits, "Audits completed.");
	add_counter(metrics, "silent_losses_total", counters->silent_losses,
		    "Memberships that the SA had forgotten with no event.");
	add_counter(metrics, "illegal_states_total", counters->illegal_states,
		    "Memberships that were started afresh because of a bug in the daemon.");
	add_sample(
		add_metric(metrics, "longest_turn_seconds", "gauge",
			   "CPU time of the event loop's longest turn since the last port reset."),
		"", NULL, seconds(call->service->loop->longest_turn));
	call_reply(call, json_pack("{s:o}", "metrics", metrics));
}
