#include "mcastctl/output.h"

#include <stdio.h>
#include <string.h>

int verb_reload(struct invocation *call)
{
	int status = ask(call, "Reload", NULL);

	if (!call->json && !strcmp(mcast_reason(call->handle), "bad-config")) {
		fprintf(stderr, "%s\n", mcast_detail(call->handle));
		print_note("the configuration was not reloaded: nothing has changed");
		return status;
	}
	if (!report(call, status) && call->json)
		print_json(json_object());
	return status;
}
