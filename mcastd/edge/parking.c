#include "mcastd/edge/parking.h"

#include "mcastd/log.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#define PATIENCE (120 * SECOND)

struct parking {
	char **old_names; /* of the descriptors from SD_LISTEN_FDS_START on */
	int old_count;
	char own_name[32];
	usec give_up_at;
};

void parking_open(struct daemon *daemon)
{
	struct parking *parking = daemon->parking = allocate(1, sizeof(*parking));

	parking->old_count = sd_listen_fds_with_names(true, &parking->old_names);
	parking->give_up_at = daemon->core.now + PATIENCE;
}

void parking_store(struct daemon *daemon, int fd)
{
	struct parking *parking = daemon->parking;
	char message[96];

	snprintf(parking->own_name, sizeof(parking->own_name), "cm-%ju",
		 (uintmax_t)daemon->core.now);
	snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", parking->own_name);
	if (sd_pid_notify_with_fds(0, false, message, &fd, 1) < 0)
		log_warning(
			"cannot park the channel with systemd: a restart will leave every group");
}

static void unstore(const char *name)
{
	sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

static void forget_old(struct parking *parking, bool from_store)
{
	for (int i = 0; i < parking->old_count; i++) {
		if (from_store)
			unstore(parking->old_names[i]);
		close(SD_LISTEN_FDS_START + i);
		free(parking->old_names[i]);
	}
	free(parking->old_names);
	parking->old_names = NULL;
	parking->old_count = 0;
}

void parking_run(struct daemon *daemon)
{
	struct parking *parking = daemon->parking;

	if (parking->old_count <= 0)
		return;
	if (daemon->mode == DAEMON_STOPPING || !core_is_busy(&daemon->core) ||
	    daemon_is_due(daemon, parking->give_up_at))
		forget_old(parking, true);
}

void parking_close(struct daemon *daemon, bool empty_store)
{
	forget_old(daemon->parking, empty_store);
	if (empty_store && *daemon->parking->own_name)
		unstore(daemon->parking->own_name);
	free(daemon->parking);
}
