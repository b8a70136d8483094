/*
 * For LD_PRELOAD: umad_send or ibv_query_pkey fails with EIO while /run/lab/fail-NAME exists. It
 * imitates a driver in trouble. With fail-width, ports are read as slower than they are.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <unistd.h>

static int fail_if(const char *marker)
{
	if (access(marker, F_OK))
		return 0;
	errno = EIO;
	return -EIO;
}

int umad_send(int portid, int agentid, void *umad, int length, int timeout_ms, int retries)
{
	__typeof__(umad_send) *real = dlsym(RTLD_NEXT, "umad_send");

	return fail_if("/run/lab/fail-umad_send")
		       ?: real(portid, agentid, umad, length, timeout_ms, retries);
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	__typeof__(ibv_query_pkey) *real = dlsym(RTLD_NEXT, "ibv_query_pkey");

	return fail_if("/run/lab/fail-ibv_query_pkey") ?: real(context, port_num, index, pkey);
}

static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

static int query_narrow_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *state,
			     size_t size)
{
	int error = real_query_port(context, port, state, size);

	state->active_width = 1;
	return error;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	__typeof__(ibv_open_device) *real = dlsym(RTLD_NEXT, "ibv_open_device");
	struct ibv_context *context = real(device);

	if (context && !access("/run/lab/fail-width", F_OK)) {
		real_query_port = verbs_get_ctx(context)->query_port;
		verbs_get_ctx(context)->query_port = query_narrow_port;
	}
	return context;
}
