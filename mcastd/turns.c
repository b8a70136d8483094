#include "mcastd/turns.h"

#include <sys/eventfd.h>
#include <unistd.h>
#include <uthash.h>

#define EVENTS_A_CALL 256

struct turn_user {
	UT_hash_handle hh;
	TAILQ_ENTRY(turn_user) entry;
	uint32_t uid;
	size_t takers, clients;
	TAILQ_HEAD(, turn_taker) queue;
};

/* They have an epoll of their own, since the loop would serve them in their order alone. */
struct turns {
	int epoll;
	int bell; /* keeps the epoll readable while some are queued */
	bool is_ringing;
	sd_event_source *source;
	struct turn_user *users;
	TAILQ_HEAD(, turn_user) queue;
};

static void enqueue(struct turns *turns, struct turn_taker *taker)
{
	if (taker->is_queued)
		return;
	if (TAILQ_EMPTY(&taker->user->queue))
		TAILQ_INSERT_TAIL(&turns->queue, taker->user, entry);
	TAILQ_INSERT_TAIL(&taker->user->queue, taker, entry);
	taker->is_queued = true;
}

/* Its user goes to the back of the queue. */
static void dequeue(struct turns *turns, struct turn_taker *taker)
{
	if (!taker->is_queued)
		return;
	TAILQ_REMOVE(&taker->user->queue, taker, entry);
	TAILQ_REMOVE(&turns->queue, taker->user, entry);
	if (!TAILQ_EMPTY(&taker->user->queue))
		TAILQ_INSERT_TAIL(&turns->queue, taker->user, entry);
	taker->is_queued = false;
}

static void gather(struct turns *turns)
{
	struct epoll_event events[EVENTS_A_CALL];
	int count;

	do {
		count = epoll_wait(turns->epoll, events, EVENTS_A_CALL, 0);
		for (int i = 0; i < count; i++) {
			struct turn_taker *taker = events[i].data.ptr;

			if (!taker)
				continue;
			taker->has_hung_up = events[i].events & (EPOLLHUP | EPOLLERR);
			enqueue(turns, taker);
		}
	} while (count == EVENTS_A_CALL);
}

static void set_bell(struct turns *turns, bool rings)
{
	eventfd_t unused;

	if (rings && !turns->is_ringing)
		eventfd_write(turns->bell, 1);
	else if (!rings && turns->is_ringing)
		eventfd_read(turns->bell, &unused);
	turns->is_ringing = rings;
}

static int give_turn(sd_event_source *source, int fd, uint32_t events, void *context)
{
	struct turns *turns = context;

	(void)source, (void)fd, (void)events;
	gather(turns);
	if (!TAILQ_EMPTY(&turns->queue)) {
		struct turn_taker *taker = TAILQ_FIRST(&TAILQ_FIRST(&turns->queue)->queue);

		dequeue(turns, taker);
		taker->serve(taker);
	}
	set_bell(turns, !TAILQ_EMPTY(&turns->queue));
	return 0;
}

struct turns *turns_open(struct loop *loop)
{
	struct turns *turns = allocate(1, sizeof(*turns));

	turns->epoll = epoll_create1(EPOLL_CLOEXEC);
	turns->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	TAILQ_INIT(&turns->queue);
	if (turns->epoll < 0 || turns->bell < 0 ||
	    epoll_ctl(turns->epoll, EPOLL_CTL_ADD, turns->bell,
		      &(struct epoll_event){ .events = EPOLLIN })) {
		turns_close(turns);
		return NULL;
	}
	turns->source = loop_watch(loop, turns->epoll, SD_EVENT_PRIORITY_NORMAL, give_turn, turns);
	return turns;
}

void turns_close(struct turns *turns)
{
	if (!turns)
		return;
	loop_unwatch(turns->source);
	if (turns->epoll >= 0)
		close(turns->epoll);
	if (turns->bell >= 0)
		close(turns->bell);
	free(turns);
}

static struct turn_user *find_user(const struct turns *turns, uint32_t uid)
{
	struct turn_user *user;

	HASH_FIND(hh, turns->users, &uid, sizeof(uid), user);
	return user;
}

size_t turns_clients_of(const struct turns *turns, uint32_t uid)
{
	const struct turn_user *user = find_user(turns, uid);

	return user ? user->clients : 0;
}

static int arm(struct turns *turns, int operation, struct turn_taker *taker, uint32_t events)
{
	return epoll_ctl(turns->epoll, operation, taker->fd,
			 &(struct epoll_event){ events | EPOLLONESHOT, { .ptr = taker } });
}

void turns_add(struct turns *turns, struct turn_taker *taker, uint32_t uid)
{
	struct turn_user *user = find_user(turns, uid);

	if (!user) {
		user = allocate(1, sizeof(*user));
		user->uid = uid;
		TAILQ_INIT(&user->queue);
		HASH_ADD(hh, turns->users, uid, sizeof(uid), user);
	}
	user->takers++;
	user->clients += taker->is_client;
	taker->user = user;
	if (arm(turns, EPOLL_CTL_ADD, taker, EPOLLIN))
		abort(); /* the kernel is out of memory */
}

void turns_remove(struct turns *turns, struct turn_taker *taker)
{
	dequeue(turns, taker);
	epoll_ctl(turns->epoll, EPOLL_CTL_DEL, taker->fd, NULL);
	taker->user->clients -= taker->is_client;
	if (--taker->user->takers)
		return;
	HASH_DEL(turns->users, taker->user); /* NOLINT(clang-analyzer-*): uthash */
	free(taker->user);
}

void turns_await(struct turns *turns, struct turn_taker *taker, uint32_t events)
{
	arm(turns, EPOLL_CTL_MOD, taker, events);
}
