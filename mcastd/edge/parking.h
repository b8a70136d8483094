/*
 * Keeps each rdma_cm channel in systemd's descriptor store. The kernel leaves a channel's groups
 * only when its last copy closes, so a restart or a crash sends no leave.
 */
#pragma once

#include "mcastd/daemon.h"

void parking_open(struct daemon *daemon);
void parking_store(struct daemon *daemon, int fd);

/* Drops the channels of earlier runs once every group has been joined anew or has timed out. */
void parking_run(struct daemon *daemon);
void parking_close(struct daemon *daemon, bool empty_store);
