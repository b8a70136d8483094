/*
 * carry MLID: the least that a carrier takes, as a baseline. For port 1 of the first adapter and
 * the default partition. After each SM restart it puts this port back on that MLID's tree, under
 * whatever MGID it takes. It uses umad alone and never leaves.
 */
#include <arpa/inet.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sa_mcm.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MASK(field) UMAD_SA_MCM_COMP_MASK_##field
#define MEMBER (MASK(MGID) | MASK(PORT_GID) | MASK(JOIN_STATE))
#define CREATE \
	(MEMBER | MASK(QKEY) | MASK(MLID) | MASK(TCLASS) | MASK(PKEY) | MASK(SL) | MASK(FLOW_LABEL))

typedef struct umad_sa_mcmember_record record;

static struct ibv_context *context;
static int port, agent;

/* Returns the SA's status, and its record in place of ours. */
static int ask(uint8_t method, uint64_t mask, record *group)
{
	static uint64_t tid;

	for (int tries = 0; tries < 100; tries++) {
		char umad[1024] = { 0 };
		struct umad_sa_packet *packet = umad_get_mad(umad);
		struct ibv_port_attr state;
		int length = 512;

		ibv_query_port(context, 1, &state);
		packet->mad_hdr =
			(struct umad_hdr){ .base_version = 1,
					   .mgmt_class = UMAD_CLASS_SUBN_ADM,
					   .class_version = 2,
					   .method = method,
					   .tid = htobe64(++tid),
					   .attr_id = htobe16(UMAD_SA_ATTR_MCMEMBER_REC) };
		packet->comp_mask = htobe64(mask);
		memcpy(packet->data, group, sizeof(*group));
		umad_set_addr(umad, state.sm_lid, 1, state.sm_sl, (int)UMAD_QKEY);
		umad_send(port, agent, umad, sizeof(*packet), 100, 0);
		if (umad_recv(port, umad, &length, 2000) < 0 || umad_status(umad))
			continue;
		if (!packet->mad_hdr.status)
			memcpy(group, packet->data, sizeof(*group));
		return be16toh(packet->mad_hdr.status);
	}
	return -1;
}

static void as_member(record *group)
{
	ibv_query_gid(context, 1, 0, (union ibv_gid *)group->portgid);
	group->scope_state = umad_sa_mcm_set_scope_state(2, 1);
}

static void carry(uint16_t mlid)
{
	record carrier = { .mgid = { 0xff, 0x12, 0x6d, 0x63, 0xff,
				     0xff, [14] = (uint8_t)(mlid >> 8), (uint8_t)mlid },
			   .qkey = htobe32(0x01234567),
			   .mlid = htobe16(mlid),
			   .pkey = 0xffff };
	record occupant = { .mlid = htobe16(mlid) };
	char text[INET6_ADDRSTRLEN];

	as_member(&carrier);
	if (!ask(UMAD_METHOD_SET, CREATE, &carrier)) {
		if (be16toh(carrier.mlid) == mlid) {
			printf("%#x: made a carrier\n", mlid);
			return;
		}
		ask(UMAD_SA_METHOD_DELETE, MEMBER, &carrier);
	}
	if (ask(UMAD_METHOD_GET, MASK(MLID), &occupant)) {
		printf("%#x: taken by a group that this port cannot see\n", mlid);
		return;
	}
	as_member(&occupant);
	int status = ask(UMAD_METHOD_SET, MEMBER, &occupant);

	printf("%#x: rides on %s, status %#x\n", mlid,
	       inet_ntop(AF_INET6, occupant.mgid, text, sizeof(text)), status);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_async_event event;

	if (argc != 2 || !devices || !devices[0])
		return fputs("usage: carry MLID, on a node with an adapter\n", stderr), 2;
	context = ibv_open_device(devices[0]);
	port = umad_open_port(ibv_get_device_name(devices[0]), 1);
	agent = umad_register(port, UMAD_CLASS_SUBN_ADM, 2, 1, NULL);
	setlinebuf(stdout);
	printf("started\n");
	while (!ibv_get_async_event(context, &event)) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_CLIENT_REREGISTER)
			carry((uint16_t)strtol(argv[1], NULL, 0));
	}
	return 1;
}
