/* With answer-probes, holds each partition's probe group and answers 'mcastctl ping' there. */
#pragma once

#include "mcastd/daemon.h"

void responder_open(struct daemon *daemon);
void responder_close(struct daemon *daemon);

/* Call when the interfaces or the configuration have changed. */
void responder_update_holds(struct daemon *daemon);
void responder_run(struct daemon *daemon);
