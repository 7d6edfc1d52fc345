#include "model/lora/tag.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

char *tag_find(const char *text)
{
    char *start = strchr(text, '<');
    while (start && strncasecmp(start, "<lora:", 6) != 0 && strncasecmp(start, "<lyco:", 6) != 0)
        start = strchr(start + 1, '<');
    return start;
}

static bool set_once(const char **slot, const char *value, const char *what, Error *error)
{
    if (*slot)
        return fail_usage(error, "it has %s twice", what);
    *slot = value;
    return true;
}

static bool set_strength(const char **slot, const char *value, Error *error)
{
    return (parse_number(value, &(double){0}) || fail_usage(error, "\"%.40s\" is not a strength", value)) &&
           set_once(slot, value, "a strength", error);
}

static bool read_field(Tag *tag, char *field, int place, Error *error)
{
    char *equals = strchr(field, '=');
    if (equals) {
        const char *value = trim(equals + 1);
        *equals = '\0';
        const char *key = trim(field);
        if (strcasecmp(key, "lbw") == 0)
            return set_once(&tag->blocks, value, "block weights", error);
        if (strcasecmp(key, "te") == 0 || strcasecmp(key, "unet") == 0)
            return set_strength(strcasecmp(key, "te") == 0 ? &tag->text_strength : &tag->strength, value,
                                error);
        return fail_usage(error, "%.40s= cannot be baked in; te=, unet= and lbw= can", key);
    }
    /* Older versions of LoRA Block Weight had the blocks without "lbw=". */
    bool number = parse_number(field, &(double){0}) && !(place && strchr(field, ','));
    if (place > 0 && !number)
        return set_once(&tag->blocks, field, "block weights", error);
    return place < 2 ? set_strength(place ? &tag->strength : &tag->text_strength, field, error)
                     : fail_usage(error, "a third number cuts the rank, which `sdbench lora resize` does");
}

bool tag_parse(char **text, Tag *tag, Error *error)
{
    Excerpt shown = text_excerpt(*text, LESSER(strcspn(*text, ">") + 1, 200));
    shown.text[strcspn(shown.text, ">") + (strchr(shown.text, '>') != NULL)] = '\0';
    char *fields = strchr(*text, ':') + 1, *end = fields + strcspn(fields, "<>");
    bool ok = *end == '>' || fail_usage(error, "its > is missing");
    *end = '\0';
    *text = end + ok;
    *tag = (Tag){.name = trim(strsep(&fields, ":"))};
    ok = ok && (*tag->name || fail_usage(error, "it has no name"));
    for (int place = 0; ok && fields; place++) {
        char *field = trim(strsep(&fields, ":"));
        ok = !*field || read_field(tag, field, place, error);
    }
    if (!tag->strength || (tag->text_strength && strcmp(tag->strength, tag->text_strength) == 0)) {
        tag->strength = tag->text_strength;
        tag->text_strength = NULL;
    } else if (!tag->text_strength) {
        tag->text_strength = "1";
    }
    return ok || fail_within(error, "%s", shown.text);
}
