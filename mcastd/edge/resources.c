#include "mcastd/edge/resources.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_netlink.h>

/* The kernel fills as much as was last asked for, and queries the adapter for each QP in it. */
#define PART_SIZE (16 << 10)

struct resources {
	struct nl_sock *socket;
	resource_visitor *visit;
	void *context;
	int device_index;
	bool wants_qps;
};

struct resources *resources_open(resource_visitor *visit, void *context)
{
	struct nl_sock *socket = must_have(nl_socket_alloc());
	struct resources *resources;

	errno = 0;
	if (nl_connect(socket, NETLINK_RDMA) < 0) {
		int error = errno ? errno : EPROTONOSUPPORT;

		nl_socket_free(socket);
		errno = error;
		return NULL;
	}
	nl_socket_set_nonblocking(socket);
	nl_socket_disable_auto_ack(socket);
	nl_socket_disable_msg_peek(socket);
	nl_socket_set_msg_buf_size(socket, PART_SIZE);
	resources = allocate(1, sizeof(*resources));
	*resources = (struct resources){ .socket = socket, .visit = visit, .context = context };
	return resources;
}

void resources_close(struct resources *resources)
{
	if (resources)
		nl_socket_free(resources->socket);
	free(resources);
}

int resources_fd(const struct resources *resources)
{
	return nl_socket_get_fd(resources->socket);
}

int resources_ask(struct resources *resources, int device_index, bool wants_qps)
{
	int command = wants_qps ? RDMA_NLDEV_CMD_RES_QP_GET : RDMA_NLDEV_CMD_RES_CM_ID_GET;
	struct nl_msg *message = must_have(nlmsg_alloc_simple(
		RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_REQUEST | NLM_F_DUMP));
	int error;

	resources->device_index = device_index;
	resources->wants_qps = wants_qps;
	nla_put_u32(message, RDMA_NLDEV_ATTR_DEV_INDEX, (uint32_t)device_index);
	errno = 0;
	error = nl_send_auto(resources->socket, message) < 0 ? (errno ? errno : EIO) : 0;
	nlmsg_free(message);
	return error;
}

static uint32_t number_in(struct nlattr *entry, int type)
{
	struct nlattr *field = nla_find(nla_data(entry), nla_len(entry), type);

	if (!field)
		return 0;
	return nla_len(field) == 1 ? nla_get_u8(field) : nla_get_u32(field);
}

static void take_entry(const struct resources *resources, struct nlattr *entry)
{
	uint32_t space = resources->wants_qps ? 0 : number_in(entry, RDMA_NLDEV_ATTR_RES_PS);
	struct resource resource;

	if (number_in(entry, RDMA_NLDEV_ATTR_RES_TYPE) != IBV_QPT_UD && space != RDMA_PS_UDP &&
	    space != RDMA_PS_IPOIB)
		return;
	if (nla_find(nla_data(entry), nla_len(entry), RDMA_NLDEV_ATTR_RES_KERN_NAME))
		return;
	resource = (struct resource){
		.device_index = resources->device_index,
		.port = (uint8_t)number_in(entry, RDMA_NLDEV_ATTR_PORT_INDEX),
		.kind = resources->wants_qps	 ? RESOURCE_QP
			: space == RDMA_PS_IPOIB ? RESOURCE_IPOIB_ID
						 : RESOURCE_UDP_ID,
		.number = number_in(entry, resources->wants_qps ? RDMA_NLDEV_ATTR_RES_LQPN
								: RDMA_NLDEV_ATTR_RES_CM_IDN),
		.pid = (int)number_in(entry, RDMA_NLDEV_ATTR_RES_PID),
	};
	resources->visit(&resource, resources->context);
}

static int take_message(const struct resources *resources, struct nlmsghdr *message)
{
	struct nlattr *table, *entry;
	int left, status = 0;

	if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
		if (nlmsg_datalen(message) >= (int)sizeof(status))
			memcpy(&status, nlmsg_data(message), sizeof(status));
		return status < 0 ? -status : 0;
	}
	table = nlmsg_find_attr(message, 0,
				resources->wants_qps ? RDMA_NLDEV_ATTR_RES_QP
						     : RDMA_NLDEV_ATTR_RES_CM_ID);
	if (table)
		nla_for_each_nested(entry, table, left)
			take_entry(resources, entry);
	return EAGAIN;
}

int resources_read(struct resources *resources)
{
	struct sockaddr_nl sender;
	unsigned char *part = NULL;
	int left = nl_recv(resources->socket, &sender, &part, NULL), result = EAGAIN;

	if (left < 0)
		return left == -NLE_AGAIN ? EAGAIN : EIO;
	for (struct nlmsghdr *message = (struct nlmsghdr *)part;
	     !sender.nl_pid && result == EAGAIN && nlmsg_ok(message, left);
	     message = nlmsg_next(message, &left))
		result = take_message(resources, message);
	free(part);
	return result;
}
