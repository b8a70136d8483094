/* SHA-256 (FIPS 180-4), here so that launchers need not link a cryptographic library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SHA256_SIZE 32

void sha256(const void *message, size_t length, uint8_t digest[SHA256_SIZE]);
