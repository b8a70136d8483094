/* Uses up the adapter's multicast attachments, prints "full", and waits to be killed. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
	struct ibv_qp_init_attr wanted = { .qp_type = IBV_QPT_UD, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *verbs = devices && *devices ? ibv_open_device(*devices) : NULL;
	union ibv_gid mgid = { .raw = { 0xff, 0x12 } };
	struct ibv_qp *qp;

	if (!verbs)
		return 1;
	wanted.send_cq = wanted.recv_cq = ibv_create_cq(verbs, 2, NULL, NULL, 0);
	qp = ibv_create_qp(ibv_alloc_pd(verbs), &wanted);
	if (!qp)
		return 1;
	while (!ibv_attach_mcast(qp, &mgid, 0xc000))
		mgid.global.interface_id++;
	puts("full");
	fflush(stdout);
	return pause();
}
