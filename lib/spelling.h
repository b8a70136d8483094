/* The ways in which other programs print a GID. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Any of them but IPv6's own. */
bool spelling_parse_gid(const char *text, uint8_t bytes[16]);
