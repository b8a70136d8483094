/*
 * pump [-i] [-o] [-n COUNT] [-r RATE] send|receive GROUP [INTERFACE]
 *
 * Joins once and never again, as mckey does: in the udp space or with -i the ipoib space, with -o
 * as send-only, and with -n also the groups that follow. It prints the last MGID and MLID. The
 * sender sends RATE datagrams a second (50), to each group in turn. The receiver prints when each
 * arrives, and its number.
 */
#include "plain_cm.h"

#include <inttypes.h>
#include <unistd.h>

#define SLOTS 1024
#define GROUPS_MAX 1024
#define GRH_SIZE 40

static struct ibv_send_wr routes[GROUPS_MAX];
static char slots[SLOTS][64];

static void post_receive(struct rdma_cm_id *id, const struct ibv_mr *region, uint64_t index)
{
	struct ibv_sge part = { (uintptr_t)slots[index], sizeof(*slots), region->lkey };
	struct ibv_recv_wr request = { .wr_id = index, .sg_list = &part, .num_sge = 1 }, *bad;

	check(!ibv_post_recv(id->qp, &request, &bad), "ibv_post_recv");
}

static void receive(struct rdma_cm_id *id, const struct ibv_mr *region)
{
	for (uint64_t i = 0; i < SLOTS; i++)
		post_receive(id, region, i);
	for (;;) {
		struct ibv_cq *queue;
		struct ibv_wc done;
		void *unused;

		ibv_req_notify_cq(id->recv_cq, false);
		while (ibv_poll_cq(id->recv_cq, 1, &done) == 1) {
			uint64_t number;

			memcpy(&number, slots[done.wr_id] + GRH_SIZE, sizeof(number));
			printf("%.3f %" PRIu64 "\n", now(), number);
			post_receive(id, region, done.wr_id);
		}
		check(!ibv_get_cq_event(id->recv_cq_channel, &queue, &unused), "ibv_get_cq_event");
		ibv_ack_cq_events(queue, 1);
	}
}

static void send_for_ever(struct rdma_cm_id *id, const struct ibv_mr *region, unsigned count,
			  long period_ns)
{
	struct ibv_send_wr *bad;
	struct timespec next;
	struct ibv_wc done;

	clock_gettime(CLOCK_MONOTONIC, &next);
	for (uint64_t number = 0;; number++) {
		char *slot = memcpy(slots[number % SLOTS], &number, sizeof(number));
		struct ibv_sge part = { (uintptr_t)slot, sizeof(number), region->lkey };
		struct ibv_send_wr request = routes[number % count];

		request.sg_list = &part;
		check(!ibv_post_send(id->qp, &request, &bad), "ibv_post_send");
		next.tv_sec += (next.tv_nsec + period_ns) / 1000000000;
		next.tv_nsec = (next.tv_nsec + period_ns) % 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
		while (ibv_poll_cq(id->send_cq, 1, &done) == 1)
			;
	}
}

static struct ibv_ah_attr join(struct rdma_cm_id *id, union address group, bool send_only,
			       struct ibv_send_wr *route)
{
	struct rdma_cm_join_mc_attr_ex order = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
					: RDMA_MC_JOIN_FLAG_FULLMEMBER,
		.addr = &group.any,
	};
	struct rdma_cm_event event;
	struct rdma_ud_param *joined = &event.param.ud;

	check(!rdma_join_multicast_ex(id, &order, NULL), "rdma_join_multicast_ex");
	event = next_event(id);
	check(event.event == RDMA_CM_EVENT_MULTICAST_JOIN, "the join failed");
	*route = (struct ibv_send_wr){
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { ibv_create_ah(id->pd, &joined->ah_attr), joined->qp_num, joined->qkey },
	};
	check(route->wr.ud.ah, "ibv_create_ah");
	return joined->ah_attr;
}

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_UD,
				       .sq_sig_all = true,
				       .cap = { SLOTS, SLOTS, 1, 1, 0 } };
	bool is_ipoib = false, send_only = false;
	long count = 1, rate = 50;
	char mgid[INET6_ADDRSTRLEN];
	struct ibv_ah_attr last;
	struct rdma_cm_id *id;
	struct ibv_mr *region;

	for (int option; (option = getopt(argc, argv, "ion:r:")) != -1;) {
		is_ipoib |= option == 'i';
		send_only |= option == 'o';
		count = option == 'n' ? strtol(optarg, NULL, 10) : count;
		rate = option == 'r' ? strtol(optarg, NULL, 10) : rate;
	}
	check(argc - optind >= 2 && count > 0 && count <= GROUPS_MAX && rate > 0,
	      "usage: pump [-i] [-o] [-n COUNT] [-r RATE] send|receive GROUP [INTERFACE]");
	argv += optind;
	setlinebuf(stdout);
	id = bind_to(argv[2] ? argv[2] : "ib0", is_ipoib ? "ipoib" : "udp");
	check(!rdma_create_qp(id, NULL, &qp), "rdma_create_qp");
	region = ibv_reg_mr(id->pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE);
	check(region, "ibv_reg_mr");
	for (unsigned i = 0; i < count; i++)
		last = join(id, address_after(argv[1], i), send_only, &routes[i]);
	printf("joined %s 0x%04x\n", inet_ntop(AF_INET6, &last.grh.dgid, mgid, sizeof(mgid)),
	       last.dlid);
	if (strcmp(argv[0], "send") != 0)
		receive(id, region);
	send_for_ever(id, region, (unsigned)count, 1000000000 / rate);
}
