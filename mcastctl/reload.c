#include "mcastctl/output.h"

#include <stdio.h>
#include <string.h>

int verb_reload(struct invocation *call)
{
	int status = ask(call, "Reload", NULL);
	const json_t *warning;
	size_t i;

	if (!call->json && !strcmp(mcast_reason(call->handle), "bad-config")) {
		fprintf(stderr, "%s\n", mcast_detail(call->handle));
		print_note("the configuration was not reloaded: nothing has changed");
		return status;
	}
	if (report(call, status))
		return status;
	json_array_foreach(json_object_get(call->handle->last_reply, "warnings"), i, warning)
		print_note("warning: %s", json_string_value(warning));
	if (call->json)
		print_json(json_incref(call->handle->last_reply));
	return MCAST_OK;
}
