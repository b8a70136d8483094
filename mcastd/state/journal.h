/* Keeps the state file up to date: a line is appended for each change, and now and then all is
 * rewritten. */
#pragma once

#include "mcastd/daemon.h"

/* Also restores what the file holds. */
bool journal_open(struct daemon *daemon, struct cause *cause);
void journal_close(struct daemon *daemon, bool forget_all);

/* Stores the holder's holds, but for the doomed ones, before it returns: all of them or none. */
bool journal_save_holder(struct daemon *daemon, const struct holder *holder, struct cause *cause);

/* These are stored by journal_run, in the same turn. The context is the daemon. */
void journal_forget_holder(void *context, const struct holder *holder);
void journal_save_group(void *context, const struct membership *member);
void journal_forget_group(void *context, const struct membership *member);
void journal_run(struct daemon *daemon);
