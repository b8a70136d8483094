/* Joins through rdma_cm, and their outcomes. */
#pragma once

#include "mcastd/core/model.h"

void join_send(struct core *core, struct membership *member);

/* Gives up on joins whose event is overdue: the kernel can lose one. */
void joins_expire(struct core *core, struct interface *interface);

/* Stops waiting for a join in flight. The caller disposes of the ticket. */
void join_cancel(struct core *core, struct membership *member);

/* The same, and drops the ticket. */
void join_abandon(struct core *core, struct membership *member);

/* Takes the SA's record as the truth about the group. */
void attachment_adopt(struct membership *member, const struct group_record *record);
