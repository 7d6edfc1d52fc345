#include "base/unicode.h"

#include <string.h>
#include <unictype.h>
#include <uninorm.h>
#include <unistr.h>

uint32_t utf8_next(const char **cursor)
{
    ucs4_t character;
    int length = u8_strmbtouc(&character, (const uint8_t *)*cursor);
    *cursor += length > 0 ? length : 1;
    return length < 0 ? UNICODE_INVALID : character;
}

void utf8_encode(uint32_t character, char out[5])
{
    int length = u8_uctomb((uint8_t *)out, character, 4);
    out[length > 0 ? length : 0] = '\0';
}

/* Most text is ASCII, which is checked a word at a time. */
bool utf8_is_valid(const char *text)
{
    size_t length = strlen(text), plain = 0;
    for (uint64_t word; plain + sizeof word <= length; plain += sizeof word) {
        memcpy(&word, text + plain, sizeof word);
        if (word & 0x8080808080808080U)
            break;
    }
    return u8_check((const uint8_t *)text + plain, length - plain) == NULL;
}

bool unicode_is_safe(uint32_t character)
{
    return character != UNICODE_INVALID && !uc_is_cntrl(character) && !uc_is_property_bidi_control(character);
}

bool utf8_is_safe(const char *text)
{
    while (*text)
        if (!unicode_is_safe(utf8_next(&text)))
            return false;
    return true;
}

char unicode_ascii_twin(uint32_t character)
{
    static const struct {
        uint32_t from;
        char to;
    } twins[] = {{0x200B, ' '}, {0xFEFF, ' '}, {0x2212, '-'}, {0x2013, '-'},
                 {0x3001, ','}, {0x201C, '"'}, {0x201D, '"'}, {0x2236, ':'}};
    if (character < 0x80)
        return (char)character;
    for (size_t i = 0; i < sizeof twins / sizeof *twins; i++)
        if (twins[i].from == character)
            return twins[i].to;
    if (uc_is_property_space(character))
        return ' ';
    int form;
    ucs4_t parts[UC_DECOMPOSITION_MAX_LENGTH];
    bool resized = uc_decomposition(character, &form, parts) == 1 &&
                   (form == UC_DECOMP_WIDE || form == UC_DECOMP_SMALL) && *parts < 0x80;
    return (char)(resized ? *parts : 0);
}

void utf8_copy_plain(char *out, const char *text)
{
    while (*text) {
        const char *start = text;
        char twin = unicode_ascii_twin(utf8_next(&text));
        if (twin)
            *out++ = twin;
        else
            out = (char *)memmove(out, start, (size_t)(text - start)) + (text - start);
    }
    *out = '\0';
}
