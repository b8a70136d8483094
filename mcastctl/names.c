#include "mcastctl/names.h"

#include "lib/text.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_MAX 3
#define NAME_SIZE 96

/* A directory server may be slow, and thousands of groups have the same few users. */
const char *name_of_user(unsigned long uid)
{
	static struct {
		unsigned long uid;
		char name[64];
	} known[64];
	size_t place = uid % COUNT_OF(known);

	if (!*known[place].name || known[place].uid != uid) {
		const struct passwd *entry = getpwuid((uid_t)uid);

		known[place].uid = uid;
		if (entry)
			snprintf(known[place].name, sizeof(known->name), "%s", entry->pw_name);
		else
			snprintf(known[place].name, sizeof(known->name), "%lu", uid);
	}
	return known[place].name;
}

static void add_command(unsigned long pid, char *name)
{
	char path[48], command[24];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%lu/comm", pid);
	file = fopen(path, "re");
	if (!file)
		return;
	if (fgets(command, sizeof(command), file))
		text_append(name, NAME_SIZE, "/%.*s", (int)strcspn(command, "\n"), command);
	fclose(file);
}

/* Leaves NAME empty for a label that has no user. */
static void name_label(const char *label, char *name)
{
	bool is_process = !strncmp(label, "process:", strlen("process:"));
	char *rest;

	*name = '\0';
	if (!is_process && strncmp(label, "user:", strlen("user:")) != 0 &&
	    strncmp(label, "job:", strlen("job:")) != 0)
		return;
	text_append(name, NAME_SIZE, "%s",
		    name_of_user(strtoul(strchr(label, ':') + 1, &rest, 10)));
	if (is_process && *rest)
		add_command(strtoul(rest + 1, NULL, 10), name);
}

const char *names_of_holds(const json_t *labels)
{
	static char text[(NAMES_MAX + 1) * NAME_SIZE];
	char names[NAMES_MAX + 1][NAME_SIZE];
	size_t count = 0;

	*text = '\0';
	for (size_t i = 0; i < json_array_size(labels) && count <= NAMES_MAX; i++) {
		const char *label = json_string_value(json_array_get(labels, i));
		size_t same = 0;

		name_label(label ? label : "", names[count]);
		while (same < count && strcmp(names[same], names[count]) != 0)
			same++;
		if (!*names[count] || same < count)
			continue;
		text_append(text, sizeof(text), "%s%s", count ? "," : "",
			    count < NAMES_MAX ? names[count] : "...");
		count++;
	}
	return count ? text : "-";
}
