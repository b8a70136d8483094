/* Asks the SA what doctor needs to know of each interface. */
#include "mcastd/core/places.h"
#include "mcastd/core/query.h"
#include "mcastd/core/sa/table.h"

struct subject {
	struct interface *interface;
	struct query *broadcast_query, *switch_query;
	struct survey_result result;
};

struct survey {
	usec began_at;
	size_t count;
	struct subject subjects[];
};

static void take_broadcast(struct core *core, const struct query *query,
			   const struct sa_reply *reply)
{
	struct subject *subject = query->subject;

	(void)core;
	subject->broadcast_query = NULL;
	if (reply->outcome >= SA_SILENT)
		return;
	subject->result.broadcast_verdict =
		diagnose_broadcast(&subject->interface->link, &query->port->facts, reply);
	if (reply_group(reply))
		subject->result.broadcast = *reply_group(reply);
}

static void take_switches(struct core *core, const struct query *query,
			  const struct sa_reply *reply)
{
	struct subject *subject = query->subject;

	(void)core;
	subject->switch_query = NULL;
	subject->result.mlid_capacity = reply->mlid_capacity;
}

static bool is_first_of_port(const struct survey *survey, const struct subject *subject)
{
	for (const struct subject *other = survey->subjects; other < subject; other++)
		if (other->interface->port == subject->interface->port && other->switch_query)
			return false;
	return true;
}

static void ask(struct core *core, const struct survey *survey, struct subject *subject)
{
	const struct interface *interface = subject->interface;
	struct port *port = interface->port;
	struct sa_request broadcast = { .operation = SA_GET_GROUP,
					.group.mgid = mgid_broadcast(&interface->link.mapping) };

	if (!port)
		return;
	subject->result.broadcast_verdict = diagnose_silence(&port->facts);
	if (interface->obstacle.reason || !port_can_ask(port))
		return;
	subject->broadcast_query =
		query_start(core, port, QUERY_SINGLE, &broadcast, take_broadcast, subject);
	table_fetch(core, port, core->now);
	if (is_first_of_port(survey, subject))
		subject->switch_query =
			query_start(core, port, QUERY_TABLE,
				    &(struct sa_request){ .operation = SA_LIST_SWITCHES },
				    take_switches, subject);
}

static bool is_surveyed(const struct interface *interface, const char *name)
{
	return interface_is_live(interface) &&
	       (*name ? !strcmp(name, interface->link.name) : !interface->link.is_enslaved);
}

struct survey *survey_begin(struct core *core, const char *name)
{
	struct interface *interface;
	struct survey *survey;
	size_t count = 0;

	TAILQ_FOREACH(interface, &core->interfaces, entry)
		count += is_surveyed(interface, name);
	survey = allocate(1, sizeof(*survey) + count * sizeof(struct subject));
	survey->began_at = core->now;
	TAILQ_FOREACH(interface, &core->interfaces, entry) {
		if (!is_surveyed(interface, name))
			continue;
		survey->subjects[survey->count].interface = interface;
		interface->users++;
		ask(core, survey, &survey->subjects[survey->count++]);
	}
	return survey;
}

bool survey_is_complete(const struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		const struct subject *subject = &survey->subjects[i];
		const struct port *port = subject->interface->port;

		if (subject->broadcast_query || subject->switch_query ||
		    (port && port->table_query))
			return false;
	}
	return true;
}

size_t survey_count(const struct survey *survey)
{
	return survey->count;
}

struct survey_result survey_result(struct core *core, struct survey *survey, size_t index)
{
	struct interface *interface = survey->subjects[index].interface;
	struct survey_result result = survey->subjects[index].result;
	const struct port *port = interface->port;

	result.interface = interface;
	for (size_t i = 0; i < survey->count && !result.mlid_capacity; i++)
		if (survey->subjects[i].interface->port == port)
			result.mlid_capacity = survey->subjects[i].result.mlid_capacity;
	if (port && port->table && port->table->asked_at + SECOND >= survey->began_at)
		result.table = port->table;
	if (port && !interface->retired && !interface->obstacle.reason)
		result.probe_error =
			core->actions->probe(core->context, &interface->link, &interface->edge);
	return result;
}

void survey_end(struct survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		query_cancel(survey->subjects[i].broadcast_query);
		query_cancel(survey->subjects[i].switch_query);
		survey->subjects[i].interface->users--;
	}
	free(survey);
}
