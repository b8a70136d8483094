#include "lib/values.h"
#include "mcastctl/output.h"

#include <stdio.h>
#include <string.h>

static void print_meaning(const json_t *meaning)
{
	static const char *const keys[] = { "mgid", "kind", "group", "space", "pkey", "scope" };

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (!json_is_null(json_object_get(meaning, keys[i])))
			printf("%-6s %s\n", keys[i], show(meaning, keys[i]));
	if (!strncmp(text_of(meaning, "kind"), "ipv6", 4))
		puts("An MGID keeps only the low 80 bits of an IPv6 group: ff02 stands for any "
		     "start.");
	if (!strcmp(text_of(meaning, "kind"), "assigned"))
		puts("An SA assigned it. After an SM restart the same value may name another "
		     "group.");
}

int verb_map(struct invocation *call)
{
	char text[MCAST_GID_TEXT_SIZE];
	int status =
		report(call, mcast_map(call->handle, call->arguments[0], &call->options, text));
	struct mgid_meaning meaning;
	struct cause unused;
	struct range given;
	struct gid mgid;
	json_t *answer;

	if (status || !gid_parse(text, &mgid) || !range_parse(call->arguments[0], &given, &unused))
		return status;
	meaning = mgid_decode(&mgid);
	if (given.first.kind != ADDRESS_MGID) {
		meaning.address = given.first;
		meaning.has_address = true;
	}
	answer = json_pack(
		"{s:s, s:s, s:s?, s:s, s:o?, s:i}", "mgid", text, "kind", meaning.kind, "group",
		meaning.has_address ? address_format(&meaning.address).text : NULL, "space",
		space_name(meaning.space), "pkey",
		meaning.pkey ? json_sprintf("0x%04x", meaning.pkey) : NULL, "scope", meaning.scope);
	if (call->json)
		print_json(json_incref(answer));
	else if (given.first.kind == ADDRESS_MGID)
		print_meaning(answer);
	else
		puts(text);
	json_decref(answer);
	return MCAST_OK;
}
