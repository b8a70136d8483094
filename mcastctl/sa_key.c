#include "mcastctl/sa_key.h"

#include "mcastctl/verbs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The number alone, or its line from opensm.conf. */
static bool parse(char *text, char key[SA_KEY_SIZE])
{
	char *rest, *word = strtok_r(text, " \t\r\n", &rest);
	uint64_t number;

	if (word && !strcmp(word, "sa_key"))
		word = strtok_r(NULL, " \t\r\n", &rest);
	if (!word || strtok_r(NULL, " \t\r\n", &rest) ||
	    !text_to_number(word, UINT64_MAX, &number) || !number)
		return false;
	snprintf(key, SA_KEY_SIZE, "0x%" PRIx64, number);
	return true;
}

static bool read_open(int fd, const char *path, char key[SA_KEY_SIZE], struct cause *cause)
{
	char text[128] = "";
	struct stat file;

	if (fstat(fd, &file) || !S_ISREG(file.st_mode))
		return fail(cause, "%s is not a file", path);
	if (file.st_uid || file.st_mode & (S_IRWXG | S_IRWXO))
		return fail(cause,
			    "%s must belong to root, and be closed to all others: run 'chown "
			    "root' and 'chmod 600' on it",
			    path);
	return (read(fd, text, sizeof(text) - 1) > 0 && parse(text, key)) ||
	       fail(cause, "%s must hold one number other than 0: the sa_key of opensm.conf", path);
}

bool sa_key_read(const char *path, char key[SA_KEY_SIZE], struct cause *cause)
{
	const char *chosen = path ? path : DEFAULT_KEY_FILE;
	int fd = open(chosen, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool is_read;

	if (fd < 0)
		return fail(cause, "--members needs root, and the sa_key of opensm.conf in %s: %m",
			    chosen);
	is_read = read_open(fd, chosen, key, cause);
	close(fd);
	return is_read;
}
