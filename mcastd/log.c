#include "mcastd/log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static unsigned long dropped;
static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
	threshold = level;
}

/* A reader that has stalled must not stall the daemon. */
static bool has_room(void)
{
	struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };

	return poll(&output, 1, 0) != 0;
}

__attribute__((format(printf, 3, 0))) static void emit(const char *priority, const char *level,
						       const char *format, va_list arguments)
{
	bool to_journal = getenv("JOURNAL_STREAM");
	char raw[1536], safe[2048];

	vsnprintf(raw, sizeof(raw), format, arguments);
	if (!has_room()) {
		dropped++;
		return;
	}
	if (dropped)
		fprintf(stderr, "mcastd: %lu lines were dropped while the log was full\n", dropped);
	dropped = 0;
	fprintf(stderr, "%s%s%s\n", to_journal ? priority : "mcastd: ", level,
		text_escape(raw, safe, sizeof(safe)));
}

#define DEFINE_LOG(name, level, priority, prefix) \
	void name(const char *format, ...) \
	{ \
		va_list arguments; \
\
		va_start(arguments, format); \
		if ((level) >= threshold) \
			emit(priority, prefix, format, arguments); \
		va_end(arguments); \
	}

DEFINE_LOG(log_debug, LOG_LEVEL_DEBUG, SD_DEBUG, "debug: ")
DEFINE_LOG(log_info, LOG_LEVEL_INFO, SD_INFO, "")
DEFINE_LOG(log_warning, LOG_LEVEL_WARNING, SD_WARNING, "warning: ")
DEFINE_LOG(log_error, LOG_LEVEL_ERROR, SD_ERR, "error: ")
