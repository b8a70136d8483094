/* A healthy node's text has nothing that another's could lack, so that 'clush -b' folds them. */
#include "mcastctl/output.h"

#include <stdio.h>

static bool is_among(const json_t *findings, const json_t *finding)
{
	const json_t *other;
	size_t i;

	json_array_foreach(findings, i, other)
		if (json_equal(other, finding))
			return true;
	return false;
}

static void print_causes(const json_t *findings, const json_t *told)
{
	const json_t *finding;
	size_t i;

	json_array_foreach(findings, i, finding)
		printf("  %s (%s): %s\n", text_of(finding, "code"), text_of(finding, "scope"),
		       is_among(told, finding) ? "as above" : text_of(finding, "detail"));
}

static void print_status(const json_t *faults, const json_t *threats)
{
	printf("daemon: running\nhealthy: %s\n", json_array_size(faults) ? "NO" : "yes");
	print_causes(faults, NULL);
	printf("programs would survive an SM restart: %s\n",
	       json_array_size(threats) ? "NO" : "yes");
	print_causes(threats, faults);
}

int verb_status(struct invocation *call)
{
	int status = ask(call, "Status", NULL);
	json_t *reply = call->handle->last_reply;
	const json_t *faults = json_object_get(reply, "faults");
	const json_t *threats = json_object_get(reply, "threats");
	const json_t *first = json_array_get(json_array_size(faults) ? faults : threats, 0);

	if (status == MCAST_NO_DAEMON && !call->json)
		puts("daemon: NOT running\nprograms would survive an SM restart: NO");
	if (status)
		return report(call, status);
	if (!call->json)
		print_status(faults, threats);
	else if (first)
		print_error(call, text_of(first, "code"), text_of(first, "detail"),
			    json_incref(reply));
	else
		print_json(json_incref(reply));
	return first ? MCAST_FAILED : MCAST_OK;
}
