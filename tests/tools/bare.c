/*
 * bare [-r] [-v] [-w WINDOW] INTERFACE SPACE GROUP[+COUNT]...
 *
 * The least that rdma_cm allows: one id, a window of joins, no bookkeeping. It prints "joined" when
 * it has every group, and with -v each one's MGID first. With -r it joins again at once after a
 * loss.
 */
#include "plain_cm.h"

#include <unistd.h>

#define GROUPS_MAX 32768

static union address groups[GROUPS_MAX];
static bool is_joined[GROUPS_MAX];

/* A ring of the groups that are still to be joined. */
static union address *queue[GROUPS_MAX];
static size_t head, tail;

static size_t read_groups(char **texts)
{
	size_t count = 0;

	for (; *texts; texts++) {
		char *plus = strchr(*texts, '+');
		unsigned long run = plus ? strtoul(plus + 1, NULL, 10) : 1;

		if (plus)
			*plus = '\0';
		for (unsigned i = 0; i < run && count < GROUPS_MAX; i++, count++) {
			groups[count] = address_after(*texts, i);
			queue[tail++] = &groups[count];
		}
	}
	return count;
}

static size_t fill_window(struct rdma_cm_id *id, size_t in_flight, size_t window)
{
	while (head < tail && in_flight < window) {
		union address *group = queue[head % GROUPS_MAX];

		if (rdma_join_multicast(id, &group->any, group)) {
			usleep(1000); /* IPoIB is not back yet */
			continue;
		}
		head++;
		in_flight++;
	}
	return in_flight;
}

int main(int argc, char **argv)
{
	size_t window = 32, in_flight = 0, joined = 0, count;
	bool rejoins = false, verbose = false;
	char mgid[INET6_ADDRSTRLEN];
	double began = now();
	struct rdma_cm_id *id;

	for (int option; (option = getopt(argc, argv, "rvw:")) != -1;) {
		rejoins |= option == 'r';
		verbose |= option == 'v';
		window = option == 'w' ? strtoul(optarg, NULL, 10) : window;
	}
	check(argc - optind >= 3,
	      "usage: bare [-r] [-v] [-w WINDOW] INTERFACE SPACE GROUP[+COUNT]...");
	setlinebuf(stdout);
	id = bind_to(argv[optind], argv[optind + 1]);
	count = read_groups(argv + optind + 2);
	for (;;) {
		union address *group;
		struct rdma_cm_event event;

		in_flight = fill_window(id, in_flight, window);
		event = next_event(id);
		group = (union address *)event.param.ud.private_data;
		if (!group)
			continue;
		if (joined == count) {
			began = now();
			printf("lost at %.4f\n", began);
		}
		in_flight -= !is_joined[group - groups];
		joined -= is_joined[group - groups];
		is_joined[group - groups] = event.event == RDMA_CM_EVENT_MULTICAST_JOIN;
		if (is_joined[group - groups]) {
			if (verbose)
				printf("%td %s\n", group - groups,
				       inet_ntop(AF_INET6, &event.param.ud.ah_attr.grh.dgid, mgid,
						 sizeof(mgid)));
			if (++joined == count)
				printf("joined in %.4f s\n", now() - began);
		} else if (rejoins) {
			rdma_leave_multicast(id, &group->any);
			queue[tail++ % GROUPS_MAX] = group;
		} else if (verbose) {
			printf("%td failed %d\n", group - groups, event.status);
		}
	}
}
