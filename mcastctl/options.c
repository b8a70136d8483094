#include "mcastctl/options.h"

#include "lib/job.h"
#include "lib/values.h"

#include <getopt.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#define OPTION_BASE 256

enum option_id {
	INTERFACE,
	PKEY,
	SPACE,
	SCOPE,
	SEND_ONLY,
	REQUIRE_FULL,
	RATE,
	MTU,
	MLID,
	PROTECTED,
	STATE,
	JOB,
	NODE,
	QUIET,
	MEMBERS,
	KEY_FILE,
	OUTPUT,
	TIMEOUT,
	NO_WAIT,
	COUNT,
	IPV4,
	ASSIGNED,
	FOLLOW,
	TTL,
	USER,
	FORMAT,
	EXPECT,
	INTERVAL,
	JSON,
	SOCKET,
	HELP,
	SHOW_VERSION,
	OPTION_COUNT,
};

static const struct {
	const char *name, *value, *help;
} table[OPTION_COUNT] = {
	[INTERFACE] = { "interface", "IF", "the interface" },
	[PKEY] = { "pkey", "P", "the partition, such as 0x8010 or 0x10" },
	[SPACE] = { "space", "S", "whose group: socket (or ipoib), rdma (or udp), or both" },
	[SCOPE] = { "scope", "N", "the scope of the partition's broadcast group (2)" },
	[SEND_ONLY] = { "send-only", NULL, "join as a send-only full member" },
	[REQUIRE_FULL] = { "require-full", NULL,
			   "wait while the port is a limited (partial) member" },
	[RATE] = { "rate", "R", "of an rdma group that this creates: port, partition or Gb/s" },
	[MTU] = { "mtu", "M", "of an rdma group that this creates: port, partition or bytes" },
	[MLID] = { "mlid", "MLID", "keep the port on this MLID, with a carrier if need be" },
	[PROTECTED] = { "protected", NULL, "show the groups that other programs have joined" },
	[STATE] = { "state", "STATE",
		    "only those that are joined, joining, waiting, failed or lost" },
	[JOB] = { "job", "JOB", "only the groups of this job" },
	[NODE] = { "node", NULL, "exit 1 only for this node's own faults, not for the fabric's" },
	[QUIET] = { "quiet", NULL, "print only the faults that make it exit 1" },
	[MEMBERS] = { "members", NULL,
		      "show each group's ports and nodes; needs root and the SA's key" },
	[KEY_FILE] = { "key-file", "FILE", "has the SA's key (" DEFAULT_KEY_FILE ")" },
	[OUTPUT] = { "output", "FILE", "replace this file in one step, for node_exporter" },
	[TIMEOUT] = { "timeout", "SECONDS", "how long to wait; for ping, only for the join" },
	[NO_WAIT] = { "no-wait", NULL, "return at once, and keep the hold whatever happens" },
	[COUNT] = { "count", "N", "how many" },
	[IPV4] = { "ipv4", NULL, "derive IPv4 groups, as RoCE v2 needs; they collide more often" },
	[ASSIGNED] = { "assigned", NULL,
		       "have the SA assign the groups, and publish them (on one node)" },
	[FOLLOW] = { "follow", NULL, "join the groups that another node has with --assigned" },
	[TTL] = { "ttl", "TIME",
		  "release after this long, such as 600 or 2h (root: never; others: 24 hours)" },
	[USER] = { "user", "U", "act for this user, by name or number" },
	[FORMAT] = { "format", "F", "sh, for eval, or slurm, for a TaskProlog" },
	[EXPECT] = { "expect", "N", "fail unless this many peers answer (1)" },
	[INTERVAL] = { "interval", "SECONDS", "between probes (0.2), or between reports (1)" },
	[JSON] = { "json", NULL, "print JSON" },
	[SOCKET] = { "socket", "PATH",
		     "the daemon's socket ($MCASTD_SOCKET or " DEFAULT_SOCKET ")" },
	[HELP] = { "help", NULL, "print this help" },
	[SHOW_VERSION] = { "version", NULL, "print the version" },
};

static bool is_listed(const char *words, const char *word)
{
	for (const char *at = words; (at = strstr(at, word)); at++)
		if ((at == words || at[-1] == ' ') && strchr(" ", at[strlen(word)]))
			return true;
	return false;
}

static bool is_allowed(const char *allowed, enum option_id id)
{
	return is_listed(allowed, table[id].name) || is_listed(COMMON_OPTIONS, table[id].name);
}

void options_print_help(const char *allowed, FILE *out)
{
	for (enum option_id id = 0; id < OPTION_COUNT; id++) {
		char form[40];

		snprintf(form, sizeof(form), "%s--%s %s",
			 id == INTERFACE ? "-i, "
			 : id == HELP	 ? "-h, "
					 : "",
			 table[id].name, table[id].value ? table[id].value : "");
		if (is_allowed(allowed, id))
			fprintf(out, "  %-20s %s\n", form, table[id].help);
	}
}

static bool read_number(enum option_id id, const char *text, unsigned least, unsigned most,
			unsigned *number, struct cause *cause)
{
	uint64_t read;

	if (!text_to_number(text, most, &read) || read < least)
		return fail(cause, "--%s takes a whole number from %u to %u, not '%s'",
			    table[id].name, least, most, text);
	*number = (unsigned)read;
	return true;
}

static bool read_seconds(enum option_id id, const char *text, double *seconds, struct cause *cause)
{
	char *end;

	*seconds = strtod(text, &end);
	if (*end || !(*seconds >= 0.001 && *seconds <= TIMEOUT_MAX))
		return fail(cause, "--%s takes seconds from 0.001 to %g, not '%s'", table[id].name,
			    TIMEOUT_MAX, text);
	return true;
}

static bool read_user(const char *text, struct mcast_options *options, struct cause *cause)
{
	const struct passwd *entry;
	uint64_t uid;

	options->flags |= MCAST_FOR_USER;
	if (text_to_number(text, UINT32_MAX - 1, &uid)) {
		options->uid = (uint32_t)uid;
		return true;
	}
	entry = getpwnam(text);
	if (!entry)
		return fail(cause, "this host has no user named '%s'", text);
	options->uid = entry->pw_uid;
	return true;
}

static bool read_kind(const char *kind, struct mcast_options *options, struct cause *cause)
{
	if (options->kind && strcmp(options->kind, kind) != 0)
		return fail(cause, "--%s and --%s exclude each other", options->kind, kind);
	options->kind = kind;
	return true;
}

static bool read_with(bool (*parse)(const char *, uint16_t *, struct cause *), const char *text,
		      unsigned *number, struct cause *cause)
{
	uint16_t read = 0;
	bool valid = parse(text, &read, cause);

	*number = read;
	return valid;
}

/* Values that are passed on as text are checked by the library. */
static bool apply(enum option_id id, const char *text, struct parsing *parsing,
		  struct invocation *call, struct cause *cause)
{
	struct mcast_options *options = &call->options;

	switch (id) {
	case INTERFACE:
		options->interface = text;
		return interface_check(text, cause);
	case PKEY:
		return read_with(pkey_parse, text, &options->pkey, cause);
	case SPACE:
		options->space = text;
		break;
	case SCOPE:
		return read_number(id, text, 1, 15, &options->scope, cause);
	case SEND_ONLY:
		options->flags |= MCAST_SEND_ONLY;
		break;
	case REQUIRE_FULL:
		options->flags |= MCAST_REQUIRE_FULL;
		break;
	case NO_WAIT:
		options->flags |= MCAST_NO_WAIT;
		break;
	case RATE:
		options->rate = text;
		break;
	case MTU:
		options->mtu = text;
		break;
	case MLID:
		return read_with(mlid_parse, text, &options->mlid, cause);
	case PROTECTED:
		options->flags |= MCAST_PROTECTED;
		break;
	case STATE:
		options->state = text;
		break;
	case JOB:
		options->job = text;
		break;
	case NODE:
		call->only_node = true;
		break;
	case QUIET:
		call->quiet = true;
		break;
	case MEMBERS:
		call->wants_members = true;
		break;
	case KEY_FILE:
		call->key_path = text;
		break;
	case OUTPUT:
		call->output_path = text;
		break;
	case TIMEOUT:
		return read_seconds(id, text, &options->timeout, cause);
	case INTERVAL:
		return read_seconds(id, text, &call->interval, cause);
	case COUNT:
		return read_number(id, text, 1,
				   is_listed(parsing->allowed, "ttl") ? JOB_GROUPS_MAX : 100000,
				   &options->count, cause);
	case IPV4:
	case ASSIGNED:
	case FOLLOW:
		return read_kind(table[id].name, options, cause);
	case TTL:
		return duration_parse(text, 10 * 365 * 86400, &options->ttl, cause) &&
		       (options->ttl || fail(cause, "--ttl takes at least 1 second"));
	case USER:
		return read_user(text, options, cause);
	case FORMAT:
		call->format = strcmp(text, "slurm") ? FORMAT_SH : FORMAT_SLURM;
		return call->format == FORMAT_SLURM || !strcmp(text, "sh") ||
		       fail(cause, "--format takes sh or slurm, not '%s'", text);
	case EXPECT:
		call->has_expect = true;
		return read_number(id, text, 0, 65535, &call->expect, cause);
	case JSON:
		call->json = true;
		break;
	case SOCKET:
		call->socket_path = text;
		break;
	case HELP:
		parsing->wants_help = true;
		break;
	default:
		parsing->wants_version = true;
	}
	return true;
}

static bool take_option(int found, const char *word, struct parsing *parsing,
			struct invocation *call, struct cause *cause)
{
	enum option_id id = found == 'i'   ? INTERFACE
			    : found == 'h' ? HELP
					   : (enum option_id)(found - OPTION_BASE);

	if (found == ':')
		return fail(cause, "%s needs a value", word);
	if (found == '?')
		return fail(cause, "unknown option '%s'", word);
	if (!is_allowed(parsing->allowed, id))
		return fail(cause, "--%s is not an option %s", table[id].name,
			    parsing->stop_at_argument ? "before the verb" : "of this verb");
	return apply(id, optarg, parsing, call, cause);
}

/* Release 0.1.0 took these, which later options would make ambiguous. */
static const struct {
	const char *text;
	enum option_id id;
} abbreviations[] = {
	{ "j", JSON }, { "p", PKEY }, { "m", MTU }, { "n", NO_WAIT }, { "no", NO_WAIT },
};

static void list_known(struct option *known)
{
	for (int id = 0; id < OPTION_COUNT; id++)
		*known++ = (struct option){ table[id].name, table[id].value != NULL, NULL,
					    OPTION_BASE + id };
	for (size_t i = 0; i < COUNT_OF(abbreviations); i++)
		*known++ = (struct option){ abbreviations[i].text,
					    table[abbreviations[i].id].value != NULL, NULL,
					    OPTION_BASE + (int)abbreviations[i].id };
}

bool options_parse(struct parsing *parsing, struct invocation *call, struct cause *cause)
{
	struct option known[OPTION_COUNT + COUNT_OF(abbreviations) + 1] = { 0 };
	char **argv = parsing->next - 1;
	int argc = 1, found, at = 1;

	list_known(known);
	while (argv[argc])
		argc++;
	optind = 0;
	opterr = 0;
	for (; (found = getopt_long(argc, argv, parsing->stop_at_argument ? "+:i:h" : "-:i:h",
				    known, NULL)) != -1;
	     at = optind) {
		if (found == 1)
			call->arguments[call->argument_count++] = optarg;
		else if (!take_option(found, argv[at], parsing, call, cause))
			return false;
	}
	parsing->next = argv + optind;
	if (parsing->takes_command)
		call->command = parsing->next;
	else if (!parsing->stop_at_argument)
		while (*parsing->next)
			call->arguments[call->argument_count++] = *parsing->next++;
	return true;
}
