/* The one rule for which characters of a name, path or metadata value may reach a terminal. It reads
 * UTF-8 whatever the locale, since that is what model files hold. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    UNICODE_INVALID = 0x110000,
    UNICODE_REPLACEMENT = 0xFFFD
};

/* Decodes one character and steps over it. A bad byte gives UNICODE_INVALID and is stepped over alone. */
uint32_t utf8_next(const char **cursor);

/* Writes one character, with a terminating NUL. */
void utf8_encode(uint32_t character, char out[5]);

bool utf8_is_valid(const char *text);

/* False for C0 and C1 controls, DEL, line separators, direction overrides and UNICODE_INVALID. */
bool unicode_is_safe(uint32_t character);
bool utf8_is_safe(const char *text);

/* Web pages and input methods have look-alikes of ASCII, such as full-width forms. 0 if it is none. */
char unicode_ascii_twin(uint32_t character);

/* Copies the text with those made ASCII. `out` may be `text`. */
void utf8_copy_plain(char *out, const char *text);
