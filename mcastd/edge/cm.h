/* Joins and leaves through librdmacm. The functions with a context are the core's actions. */
#pragma once

#include "mcastd/daemon.h"

void cm_open(struct daemon *daemon);
void cm_run(struct daemon *daemon);

/* Sends no leave by itself: the kernel does, unless the channel is parked. */
void cm_close(struct daemon *daemon);

int cm_probe(void *context, struct interface *interface);
int cm_join(void *context, struct membership *member, const struct gid *mgid, bool send_only,
	    struct ticket **ticket);
void cm_leave(void *context, struct ticket *ticket);
void cm_close_interface(void *context, struct interface *interface);
