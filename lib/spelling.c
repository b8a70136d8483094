#include "lib/spelling.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define GID_SIZE 16

/* An IPoIB link address has the multicast QP's number before the GID. */
static const uint8_t link_prefix[] = { 0x00, 0xff, 0xff, 0xff };

/* Returns the rest of the text, or NULL. TEXT may be NULL. */
static const char *take_hex(const char *text, uint8_t *bytes, size_t count)
{
	for (size_t i = 0; text && i < count; i++, text += 2) {
		if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
			return NULL;
		bytes[i] = (uint8_t)strtoul((char[]){ text[0], text[1], '\0' }, NULL, 16);
	}
	return text;
}

/* OpenSM: 0xff12401bffff0000 : 0x00000000ffffffff. */
static bool parse_halves(const char *text, uint8_t *bytes)
{
	for (size_t half = 0; text && half < 2; half++) {
		if (half)
			text += strspn(text, " :");
		if (!strncasecmp(text, "0x", 2))
			text += 2;
		text = take_hex(text, bytes + half * GID_SIZE / 2, GID_SIZE / 2);
	}
	return text && !*text;
}

/* 'ip maddr': 00:ff:ff:ff:ff:12:40:1b:...; /proc/net/dev_mcast has it without the colons. */
static bool parse_link_address(const char *text, uint8_t *bytes)
{
	uint8_t whole[sizeof(link_prefix) + GID_SIZE];

	for (size_t i = 0; text && i < sizeof(whole); i++)
		text = take_hex(text + (i && *text == ':'), &whole[i], 1);
	if (!text || *text || memcmp(whole, link_prefix, sizeof(link_prefix)) != 0)
		return false;
	memcpy(bytes, whole + sizeof(link_prefix), GID_SIZE);
	return true;
}

/* perftest: 255:18:64:27:... */
static bool parse_decimal(const char *text, uint8_t *bytes)
{
	for (size_t i = 0; i < GID_SIZE; i++) {
		size_t digits = strspn(text, "0123456789");
		unsigned long byte = strtoul(text, NULL, 10);

		if (!digits || byte > UINT8_MAX || text[digits] != (i < GID_SIZE - 1 ? ':' : '\0'))
			return false;
		bytes[i] = (uint8_t)byte;
		text += digits + 1;
	}
	return true;
}

bool spelling_parse_gid(const char *text, uint8_t bytes[GID_SIZE])
{
	return parse_halves(text, bytes) || parse_link_address(text, bytes) ||
	       parse_decimal(text, bytes);
}
