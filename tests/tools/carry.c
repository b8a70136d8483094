/*
 * carry MLID: the least that a carrier takes, as a baseline. After each SM restart it puts the port
 * back on that MLID's tree, under whatever MGID it takes. It never leaves.
 */
#include "plain_umad.h"

static void carry(struct sa *sa, uint16_t mlid)
{
	const uint8_t mgid[16] = {
		0xff, 0x12, 0x6d, 0x63, 0xff, 0xff, [14] = (uint8_t)(mlid >> 8), (uint8_t)mlid
	};
	record carrier = group_with(mlid), occupant = { .mlid = htobe16(mlid) };

	memcpy(carrier.mgid, mgid, sizeof(mgid));
	if (!sa_ask(sa, UMAD_METHOD_SET, CREATE, &carrier)) {
		if (be16toh(carrier.mlid) == mlid)
			return;
		sa_ask(sa, UMAD_SA_METHOD_DELETE, MEMBER, &carrier);
	}
	if (!sa_ask(sa, UMAD_METHOD_GET, MASK(MLID), &occupant))
		sa_ask(sa, UMAD_METHOD_SET, MEMBER, &occupant);
}

int main(int argc, char **argv)
{
	struct ibv_async_event event;
	struct sa sa;

	check(argc == 2, "usage: carry MLID");
	sa = sa_open();
	setlinebuf(stdout);
	printf("started\n");
	while (!ibv_get_async_event(sa.context, &event)) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_CLIENT_REREGISTER)
			carry(&sa, (uint16_t)strtol(argv[1], NULL, 0));
	}
	return 1;
}
