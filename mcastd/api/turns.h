/* Serves sockets one piece of work at a time: the users in turn, and each user's sockets in turn.
 */
#pragma once

#include "mcastd/loop.h"

struct turns;

struct turn_taker {
	TAILQ_ENTRY(turn_taker) entry;
	struct turn_user *user;
	int socket;
	bool is_queued;
	bool has_hung_up;
};

typedef void turn_handler(struct turn_taker *taker);

/* Returns NULL, with errno set, if it cannot. */
struct turns *turns_open(struct loop *loop, turn_handler *serve);
void turns_close(struct turns *turns);

/* Its first turn comes when the socket is readable. */
void turns_add(struct turns *turns, struct turn_taker *taker, int socket, uint32_t uid);
void turns_remove(struct turns *turns, struct turn_taker *taker);
size_t turns_count_of(const struct turns *turns, uint32_t uid);

/* Asks for one more turn, at one of these epoll events or at a hang-up. */
void turns_await(struct turns *turns, struct turn_taker *taker, uint32_t events);
