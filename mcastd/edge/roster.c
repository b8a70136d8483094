#include "mcastd/edge/roster.h"

#include "mcastd/edge/process.h"

#include <unistd.h>

struct item {
	struct resource resource;
	struct program program;
	bool is_new, is_kept;
};

struct items {
	struct item *items; /* sorted, once the census has ended */
	size_t count;
};

struct roster {
	struct items last, before_last, coming;
	struct program *programs;
	usec read_ids_at, read_qps_at;
	int own_pid;
};

struct roster *roster_new(void)
{
	struct roster *roster = allocate(1, sizeof(*roster));

	roster->own_pid = getpid();
	return roster;
}

void roster_free(struct roster *roster)
{
	if (!roster)
		return;
	free(roster->last.items);
	free(roster->before_last.items);
	free(roster->coming.items);
	free(roster->programs);
	free(roster);
}

void roster_begin(struct roster *roster)
{
	free(roster->coming.items);
	roster->coming = (struct items){ 0 };
}

/* A cm_id without a process is on the channel that an earlier run of ours has parked. */
void roster_add(const struct resource *resource, void *context)
{
	struct roster *roster = context;
	struct items *coming = &roster->coming;

	if (resource->pid == roster->own_pid || !resource->port ||
	    (!resource->pid && resource->kind != RESOURCE_QP))
		return;
	coming->items = grow(coming->items, coming->count, sizeof(*coming->items));
	coming->items[coming->count++] = (struct item){ .resource = *resource };
}

bool roster_found_some(const struct roster *roster)
{
	return roster->coming.count;
}

bool roster_is_empty(const struct roster *roster)
{
	return !roster->last.count;
}

static int order_of(int64_t a, int64_t b)
{
	return (a > b) - (a < b);
}

/* Kernels before 5.1 do not number cm_ids. */
static int compare_resources(const void *left, const void *right)
{
	const struct resource *a = left, *b = right;

	if (a->device_index != b->device_index || a->kind != b->kind)
		return order_of(a->device_index * 4 + a->kind, b->device_index * 4 + b->kind);
	return a->number || b->number ? order_of(a->number, b->number) : order_of(a->pid, b->pid);
}

/* A QP's number can be used again, and a QP outlives the thread that made it. */
static struct item *find_earlier(const struct items *earlier, const struct resource *resource)
{
	struct item *item = earlier->count ? bsearch(resource, earlier->items, earlier->count,
						     sizeof(*item), compare_resources)
					   : NULL;

	return item && (!resource->pid || resource->pid == item->resource.pid) ? item : NULL;
}

void roster_end(struct roster *roster, usec began_at, bool has_read_qps)
{
	struct items *coming = &roster->coming;
	struct program program = { 0 };
	int described = -1;

	if (coming->count)
		qsort(coming->items, coming->count, sizeof(*coming->items), compare_resources);
	for (struct item *item = coming->items; item < coming->items + coming->count; item++) {
		struct item *earlier = find_earlier(&roster->last, &item->resource);

		if (earlier) {
			earlier->is_kept = true;
			item->program = earlier->program;
			continue;
		}
		if (item->resource.pid != described)
			program = process_describe(item->resource.pid);
		described = item->resource.pid;
		item->is_new = true;
		item->program = program;
		item->program.since = larger(program.since, item->resource.kind == RESOURCE_QP
								    ? roster->read_qps_at
								    : roster->read_ids_at);
	}
	free(roster->before_last.items);
	roster->before_last = roster->last;
	roster->last = *coming;
	*coming = (struct items){ 0 };
	roster->read_ids_at = began_at;
	if (has_read_qps)
		roster->read_qps_at = began_at;
}

static bool is_on(const struct item *item, const struct port_facts *port)
{
	return item->resource.device_index == port->device_index &&
	       item->resource.port == port->number;
}

static int compare_programs(const void *left, const void *right)
{
	const struct program *a = left, *b = right;

	return a->pid != b->pid ? order_of(a->pid, b->pid)
				: order_of((int64_t)a->since, (int64_t)b->since);
}

static size_t keep_oldest_of_each(struct program *programs, size_t count)
{
	size_t kept = 0;

	qsort(programs, count, sizeof(*programs), compare_programs);
	for (size_t i = 0; i < count; i++)
		if (!kept || programs[kept - 1].pid != programs[i].pid)
			programs[kept++] = programs[i];
	return kept;
}

void roster_describe(struct roster *roster, const struct port_facts *port, struct census *census)
{
	size_t count = 0;

	free(roster->programs);
	roster->programs = allocate(roster->last.count, sizeof(*roster->programs));
	for (size_t i = 0; i < roster->last.count; i++) {
		const struct item *item = &roster->last.items[i];
		bool is_qp = item->resource.kind == RESOURCE_QP;

		if (!is_on(item, port))
			continue;
		roster->programs[count++] = item->program;
		census->has_ids |= !is_qp;
		census->has_ipoib_ids |= item->resource.kind == RESOURCE_IPOIB_ID;
		census->gained_ids |= item->is_new && !is_qp;
		census->gained_qps |= item->is_new && is_qp;
	}
	for (size_t i = 0; i < roster->before_last.count; i++)
		census->lost_some |= is_on(&roster->before_last.items[i], port) &&
				     !roster->before_last.items[i].is_kept;
	census->programs = roster->programs;
	census->count = keep_oldest_of_each(roster->programs, count);
}
