/* libcrypto's SHA-256 by its plain interface. The newer one starts its providers first, which is slow, and
 * crashes if an allocation fails. */
#pragma once

#define OPENSSL_API_COMPAT 10101

#include <openssl/sha.h>
#include <stdio.h>

/* Writes the first `size` - 1 hexadecimal digits, an even number. */
static inline void sha256_finish(SHA256_CTX *context, char *text, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256_Final(digest, context);
    for (size_t i = 0; i < size / 2; i++)
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
}
