#include "mcastd/edge/parking.h"

#include "mcastd/log.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define PATIENCE (120 * SECOND)

/* Release 0.1.0 parks one channel, named "cm-", with joins of both kinds. */
static const char *const prefixes[PARKING_KIND_COUNT] = { "joins-", "guarded-" };

struct parking {
	struct loop *loop;
	char **old_names; /* of the descriptors from SD_LISTEN_FDS_START on; NULL once dropped */
	int old_count;
	char own_names[PARKING_KIND_COUNT][32];
	usec give_up_at;
	char marker[PATH_MAX]; /* exists while a channel should be in the store */
};

struct parking *parking_open(struct loop *loop, const char *state_folder)
{
	struct parking *parking = allocate(1, sizeof(*parking));

	parking->loop = loop;
	parking->old_count = sd_listen_fds_with_names(false, &parking->old_names);
	parking->give_up_at = loop->now + PATIENCE;
	snprintf(parking->marker, sizeof(parking->marker), "%s/parked", state_folder);
	if (parking->old_count <= 0 && getenv("NOTIFY_SOCKET") && !unlink(parking->marker))
		log_warning(
			"systemd did not hand back the parked rdma_cm channel, so the restart left "
			"every group for a moment: under SELinux, see 'SELinux' in mcastd(8); "
			"otherwise the unit needs FileDescriptorStoreMax=");
	return parking;
}

void parking_store(struct parking *parking, enum parking_kind kind, int fd)
{
	char *name = parking->own_names[kind];
	char message[96];
	int result;

	snprintf(name, sizeof(*parking->own_names), "%s%ju", prefixes[kind],
		 (uintmax_t)parking->loop->now);
	snprintf(message, sizeof(message), "FDSTORE=1\nFDNAME=%s", name);
	result = sd_pid_notify_with_fds(0, false, message, &fd, 1);
	if (result < 0)
		log_warning(
			"cannot park the channel with systemd: a restart will leave every group");
	/* systemd does not answer, so only the next run can tell whether it took the channel. */
	if (result > 0 && kind == PARKING_USUAL)
		close(open(parking->marker, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
}

static void unstore(const char *name)
{
	sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

static bool is_of_kind(const char *name, enum parking_kind kind)
{
	return !strncmp(name, prefixes[kind], strlen(prefixes[kind]));
}

static void forget_old(struct parking *parking, int index, bool from_store)
{
	if (!parking->old_names[index])
		return;
	if (from_store)
		unstore(parking->old_names[index]);
	close(SD_LISTEN_FDS_START + index);
	free(parking->old_names[index]);
	parking->old_names[index] = NULL;
}

static void forget_all_old(struct parking *parking, bool from_store)
{
	for (int i = 0; i < parking->old_count; i++)
		forget_old(parking, i, from_store);
	free(parking->old_names);
	parking->old_names = NULL;
	parking->old_count = 0;
}

void parking_drop_old(struct parking *parking)
{
	if (parking->old_count > 0 && !*parking->own_names[PARKING_USUAL])
		unlink(parking->marker);
	forget_all_old(parking, true);
}

void parking_run(struct parking *parking, const struct core *core)
{
	if (parking->old_count <= 0)
		return;
	if (!core_is_busy(core) || loop_is_due(parking->loop, parking->give_up_at))
		parking_drop_old(parking);
	for (int i = 0; core_lost_link_assigned(core) && i < parking->old_count; i++)
		if (parking->old_names[i] && !is_of_kind(parking->old_names[i], PARKING_USUAL))
			forget_old(parking, i, true);
}

void parking_abandon(void)
{
	char **names = NULL;
	int count = sd_listen_fds_with_names(false, &names);

	for (int i = 0; i < count; i++) {
		if (is_of_kind(names[i], PARKING_GUARDED))
			unstore(names[i]);
		free(names[i]);
	}
	free(names);
}

void parking_close(struct parking *parking, bool empty_store)
{
	forget_all_old(parking, empty_store);
	for (size_t i = 0; empty_store && i < PARKING_KIND_COUNT; i++)
		if (*parking->own_names[i])
			unstore(parking->own_names[i]);
	if (empty_store)
		unlink(parking->marker);
	free(parking);
}
