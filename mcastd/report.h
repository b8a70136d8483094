/* Logs the changes of groups, with one line for all that change alike. */
#pragma once

#include "mcastd/daemon.h"

void report_open(struct daemon *daemon);
void report_run(struct daemon *daemon);

/* Logs what has gathered, so that it is not mixed with what follows. */
void report_flush(struct daemon *daemon);
void report_close(struct daemon *daemon);
