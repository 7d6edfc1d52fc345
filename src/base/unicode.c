#include "base/unicode.h"

#include <stddef.h>
#include <string.h>

uint32_t utf8_next(const char **cursor)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (bytes[0] < 0x80)
        return bytes[0];
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4)
        return UNICODE_INVALID;

    int more = bytes[0] >= 0xF0 ? 3 : bytes[0] >= 0xE0 ? 2 : 1;
    uint32_t character = bytes[0] & (0x3FU >> more);
    for (int i = 1; i <= more; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return UNICODE_INVALID;
        character = character << 6 | (bytes[i] & 0x3FU);
    }
    if (character < smallest[more] || character > 0x10FFFF || (character >= 0xD800 && character <= 0xDFFF))
        return UNICODE_INVALID;
    *cursor += more;
    return character;
}

void utf8_encode(uint32_t character, char out[5])
{
    static const unsigned char lead[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    out[more + 1] = '\0';
    for (int i = more; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80 | (character & 0x3F));
    out[0] = (char)(lead[more] | character);
}

bool utf8_is_valid(const char *text)
{
    /* Headers are long and nearly all ASCII, which is passed over eight bytes at a time. */
    for (const char *end = text + strlen(text); text < end;) {
        uint64_t word = 0x80;
        if (end - text >= (ptrdiff_t)sizeof word)
            memcpy(&word, text, sizeof word);
        if (!(word & 0x8080808080808080U))
            text += sizeof word;
        else if (utf8_next(&text) == UNICODE_INVALID)
            return false;
    }
    return true;
}

bool unicode_is_safe(uint32_t character)
{
    bool control = character < 0x20 || (character >= 0x7F && character <= 0x9F);
    bool reorders = character == 0x061C || character == 0x200E || character == 0x200F ||
                    (character >= 0x2028 && character <= 0x202E) ||
                    (character >= 0x2066 && character <= 0x2069);
    return !control && !reorders && character != UNICODE_INVALID;
}

bool utf8_is_safe(const char *text)
{
    while (*text)
        if (!unicode_is_safe(utf8_next(&text)))
            return false;
    return true;
}
