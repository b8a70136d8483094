/*
 * pump send|receive GROUP [INTERFACE]: joins once in the udp space and never again, as mckey does.
 * The sender sends 50 datagrams a second. The receiver prints the time at which each arrives.
 */
#include "plain_cm.h"

#include <unistd.h>

#define SLOTS 256
#define PERIOD_NS 20000000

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
			printf("%.3f\n", now());
			post_receive(id, region, done.wr_id);
		}
		check(!ibv_get_cq_event(id->recv_cq_channel, &queue, &unused), "ibv_get_cq_event");
		ibv_ack_cq_events(queue, 1);
	}
}

static void send_for_ever(struct rdma_cm_id *id, const struct ibv_mr *region,
			  struct rdma_ud_param *group)
{
	struct ibv_sge part = { (uintptr_t)slots, 8, region->lkey };
	struct ibv_send_wr *bad, request = {
		.sg_list = &part,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { ibv_create_ah(id->pd, &group->ah_attr), group->qp_num, group->qkey },
	};
	struct timespec next;
	struct ibv_wc done;

	check(request.wr.ud.ah, "ibv_create_ah");
	clock_gettime(CLOCK_MONOTONIC, &next);
	for (;;) {
		check(!ibv_post_send(id->qp, &request, &bad), "ibv_post_send");
		next.tv_sec += (next.tv_nsec + PERIOD_NS) / 1000000000;
		next.tv_nsec = (next.tv_nsec + PERIOD_NS) % 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
		while (ibv_poll_cq(id->send_cq, 1, &done) == 1)
			;
	}
}

int main(int argc, char **argv)
{
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_UD,
				       .sq_sig_all = true,
				       .cap = { SLOTS, SLOTS, 1, 1, 0 } };
	union address group;
	struct rdma_cm_event event;
	struct rdma_cm_id *id;
	struct ibv_mr *region;

	check(argc >= 3, "usage: pump send|receive GROUP [INTERFACE]");
	setlinebuf(stdout);
	id = bind_to(argc > 3 ? argv[3] : "ib0", "udp");
	check(!rdma_create_qp(id, NULL, &qp), "rdma_create_qp");
	region = ibv_reg_mr(id->pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE);
	check(region, "ibv_reg_mr");
	group = address_after(argv[2], 0);
	check(!rdma_join_multicast(id, &group.any, NULL), "rdma_join_multicast");
	event = next_event(id);
	check(event.event == RDMA_CM_EVENT_MULTICAST_JOIN, "the join failed");
	printf("joined\n");
	if (strcmp(argv[1], "send") != 0)
		receive(id, region);
	send_for_ever(id, region, &event.param.ud);
}
