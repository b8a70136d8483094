/* Serves users' descriptors a piece of work at a time: users in turn, and each one's in turn. */
#pragma once

#include "mcastd/loop.h"

struct turn_taker;
typedef void turn_handler(struct turn_taker *taker);

struct turn_taker {
	TAILQ_ENTRY(turn_taker) entry;
	struct turn_user *user;
	turn_handler *serve;
	int fd;
	bool is_client;
	bool is_queued;
	bool has_hung_up;
};

/* Returns NULL, with errno set, if it cannot. */
struct turns *turns_open(struct loop *loop);
void turns_close(struct turns *turns);

/* Set serve, fd and is_client first. Its first turn comes when the descriptor is readable. */
void turns_add(struct turns *turns, struct turn_taker *taker, uint32_t uid);
void turns_remove(struct turns *turns, struct turn_taker *taker);
size_t turns_clients_of(const struct turns *turns, uint32_t uid);

/* Asks for one more turn, at one of these epoll events or at a hang-up. */
void turns_await(struct turns *turns, struct turn_taker *taker, uint32_t events);
