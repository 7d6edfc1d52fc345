/* Finds and replaces the settings of a config in its text. */
#include "format/diffusers/internal.h"

#include "base/file.h"
#include "base/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n"

typedef struct {
    const char *key, *value, *end; /* `key` is at its opening quote, and `end` just after the value */
} ConfigMember;

static const char *skip_space(const char *text)
{
    return text + strspn(text, SPACE);
}

/* From the opening quote to just after the closing one, or NULL. */
static const char *skip_string(const char *text)
{
    for (text++; *text && *text != '"'; text++)
        text += *text == '\\' && text[1];
    return *text ? text + 1 : NULL;
}

static const char *skip_value(const char *text)
{
    const char *start = text;
    size_t depth = 0;
    while (text && *text && (depth || !strchr(",]}" SPACE, *text))) {
        depth += *text == '{' || *text == '[';
        depth -= *text == '}' || *text == ']';
        text = *text == '"' ? skip_string(text) : text + 1;
    }
    return text && *text && text > start ? text : NULL;
}

/* False if the text is no object. Of a key that is given twice it finds the last, as Python does. */
static bool find_member(const char *text, const char *key, ConfigMember *found)
{
    *found = (ConfigMember){0};
    text = skip_space(text);
    if (*text != '{')
        return false;
    if (*skip_space(text + 1) == '}')
        return true;
    do {
        ConfigMember member = {.key = skip_space(text + 1)};
        const char *key_end = *member.key == '"' ? skip_string(member.key) : NULL;
        if (!key_end || *skip_space(key_end) != ':')
            return false;
        member.value = skip_space(skip_space(key_end) + 1);
        if (!(member.end = skip_value(member.value)))
            return false;
        if (after_prefix(member.key + 1, key) == key_end - 1)
            *found = member;
        text = skip_space(member.end);
    } while (*text == ',');
    return *text == '}';
}

bool config_is_object(const char *text)
{
    return find_member(text, "", &(ConfigMember){0});
}

bool config_has(const char *text, const char *key, const char *value)
{
    ConfigMember member;
    return find_member(text, key, &member) && member.key &&
           (!value || after_prefix(member.value, value) == member.end);
}

static const char *splice(const char *text, const char *from, const char *to, const char *insert,
                          Arena *arena)
{
    return arena_printf(arena, "%.*s%s%s", (int)(from - text), text, insert, to);
}

const char *config_set(const char *text, const char *key, const char *value, Arena *arena)
{
    ConfigMember member;
    bool is_object = find_member(text, key, &member);
    assert(is_object);
    (void)is_object;
    if (!member.key && !value)
        return text;
    if (!member.key) {
        const char *inside = skip_space(text) + 1, *comma = *skip_space(inside) == '}' ? "\n" : ",";
        return splice(text, inside, inside, arena_printf(arena, "\n  \"%s\": %s%s", key, value, comma),
                      arena);
    }
    if (value)
        return splice(text, member.value, member.end, value, arena);
    const char *next = skip_space(member.end), *before = member.key - 1;
    if (*next == ',')
        return splice(text, member.key, skip_space(next + 1), "", arena);
    while (strchr(SPACE, *before))
        before--;
    return splice(text, before + (*before == '{'), member.end, "", arena);
}

const char *config_read(const char *path, Arena *arena, Error *error)
{
    char *text = file_read_text(path, MAX_FOLDER_CONFIG_BYTES, error);
    bool ok = text && (config_is_object(text) ||
                       fail(error, "%s: damaged: it is not a JSON object; download it again", path));
    const char *copy = ok ? arena_printf(arena, "%s", text) : NULL;
    free(text);
    return copy;
}
