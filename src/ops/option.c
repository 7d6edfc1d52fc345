/* Looking options up in their tables, and checking their values. */
#include "ops/option.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "family/family.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_INLINED_BYTES = 512 << 10
};

static Choice family_choices[MAX_FAMILIES];

static void list_families(void)
{
    for (Family family = 0; family < family_count(); family++)
        family_choices[family] = (Choice){family_id(family), NULL, family_label(family)};
}

const Choice *option_family_choices(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_families);
    return family_choices;
}

const Choice *option_choice(const Option *option, size_t index)
{
    const Choice *choices = option->list_choices ? option->list_choices() : option->choices;
    if (!choices)
        return NULL;
    size_t stride = option->choice_stride ? option->choice_stride : sizeof(Choice);
    const Choice *choice = (const void *)((const char *)choices + index * stride);
    return choice->name ? choice : NULL;
}

const Choice *option_find_choice(const Option *option, const char *text)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", text);
    const Choice *choice;
    for (size_t i = 0; (choice = option_choice(option, i)); i++)
        if (strcasecmp(text, choice->name) == 0 ||
            (choice->aliases && !strchr(text, ' ') && strcasestr(choice->aliases, word)))
            break;
    return choice;
}

static bool refuse_choice(const Option *option, const char *text, Error *error)
{
    error_set(error, ERROR_USAGE, "\"%.80s\" is not one of", text);
    const Choice *choice;
    for (size_t i = 0; (choice = option_choice(option, i)); i++)
        append(error->message, sizeof error->message, "%s %s", i ? "," : "", choice->name);
    return false;
}

static bool check_integer(const Option *option, const char *text, Error *error)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < option->lowest || value > option->highest)
        return fail_usage(error, "\"%.40s\" is not a whole number from %" PRId64 " to %" PRId64, text,
                          option->lowest, option->highest);
    return true;
}

static bool check_value(const Option *option, const char *text, Error *error)
{
    if (option->type == OPTION_CHOICE)
        return refuse_choice(option, text, error);
    if (option->type == OPTION_INTEGER)
        return check_integer(option, text, error);
    if (option->type == OPTION_NUMBER && !parse_number(text, &(double){0}))
        return fail_usage(error, "\"%.40s\" is not a finite number", text);
    if (option->type != OPTION_FLAG && !*text)
        return fail_usage(error, "the value is empty");
    return !option->check || option->check(text, error);
}

const char *option_validate(const Option *option, const char *text, Error *error)
{
    const Choice *choice = option_find_choice(option, text);
    if (choice)
        return choice->name;
    if (check_value(option, text, error))
        return text;
    error_prefix(error, "--%s", option->name);
    return NULL;
}

const Option *option_at(const Option *const *tables, size_t index)
{
    for (; *tables; tables++)
        for (const Option *option = *tables; option->name; option++)
            if (index-- == 0)
                return option;
    return NULL;
}

bool option_tables_include(const Option *const *tables, const Option *table)
{
    while (*tables && *tables != table)
        tables++;
    return *tables != NULL;
}

const Option *option_find(const Option *const *tables, const char *name)
{
    for (; *tables; tables++)
        for (const Option *option = *tables; option->name; option++)
            if (strcmp(option->name, name) == 0)
                return option;
    return NULL;
}

bool option_check_positive(const char *text, Error *error)
{
    double value;
    return (parse_number(text, &value) && value > 0) || fail_usage(error, "it must be above 0");
}

bool option_check_share(const char *text, Error *error)
{
    double value;
    return (parse_number(text, &value) && value >= 0 && value <= 1) ||
           fail_usage(error, "it is a share from 0 to 1, such as 0.3 for 30%%");
}

char *option_read_text(const char *value, Error *error)
{
    /* The final newline is what tells inlined lines from a path. */
    if (ends_with(value, "\n"))
        return xstrdup(value);
    char *text = file_read_text(value, MAX_INLINED_BYTES, error);
    char *lines = text ? xasprintf("%s\n", text) : NULL;
    free(text);
    return lines;
}
