/*
 * The calls that report groups are in MCAST_2, so that a program that reads the newer fields does
 * not start with an older library. Programs that were linked against that one get these.
 */
#include "lib/mcast.h"

#if __GNUC__ >= 10 && !defined(__clang__) /* only the attribute survives link-time optimisation */
#define IN_VERSION_1(name) __attribute__((symver(#name "@MCAST_1"))) __typeof__(name) name##_1
#else
#define IN_VERSION_1(name) \
	__asm__(".symver " #name "_1, " #name "@MCAST_1"); \
	__typeof__(name) name##_1
#endif

#define FORWARD(name, subject_type) \
	IN_VERSION_1(name); \
	int name##_1(struct mcast *handle, subject_type subject, \
		     const struct mcast_options *options, mcast_callback *callback, void *context) \
	{ \
		return name(handle, subject, options, callback, context); \
	}

FORWARD(mcast_join, const char *const *)
FORWARD(mcast_leave, const char *const *)
FORWARD(mcast_list, const char *const *)
FORWARD(mcast_alloc, const char *)
FORWARD(mcast_lookup, const char *)
FORWARD(mcast_release, const char *)

IN_VERSION_1(mcast_watch);

int mcast_watch_1(struct mcast *handle, mcast_callback *callback, void *context)
{
	return mcast_watch(handle, callback, context);
}
