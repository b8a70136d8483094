/*
 * Keeps each rdma_cm channel in systemd's descriptor store. The kernel leaves a channel's groups
 * only when its last copy closes, so a restart or a crash sends no leave.
 */
#pragma once

#include "mcastd/core/core.h"
#include "mcastd/loop.h"

/* Link-local assigned MGIDs have their own channel, which may have to go early. */
enum parking_kind { PARKING_USUAL, PARKING_GUARDED, PARKING_KIND_COUNT };

struct parking *parking_open(struct loop *loop, const char *state_folder);
void parking_store(struct parking *parking, enum parking_kind kind, int fd);

/* For a daemon that cannot start: nothing would watch the guarded joins until one can. */
void parking_abandon(void);

/* Drops the channels of earlier runs once every group has been joined anew or has timed out. */
void parking_run(struct parking *parking, const struct core *core);
void parking_drop_old(struct parking *parking);
void parking_close(struct parking *parking, bool empty_store);
