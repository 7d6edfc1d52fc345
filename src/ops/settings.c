/* Storing and reading the values that were given for options. */
#include "ops/settings.h"

#include "base/array.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

void settings_unset(Settings *settings, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < settings->count; i++) {
        if (strcmp(settings->items[i].option->name, name) == 0)
            free(settings->items[i].text);
        else
            settings->items[kept++] = settings->items[i];
    }
    settings->count = kept;
}

/* It takes the place of any sweep of the same option. */
/* NOLINTBEGIN(misc-no-recursion): a sweep is no list that sweeps */
static bool set_sweep(Settings *settings, const char *name, const char *values, Error *error)
{
    char *sweep = xasprintf("%s=%s", name, values);
    size_t index = 0;
    for (const char *other;
         (other = settings_nth(settings, "sweep", index)) && strncmp(other, sweep, strlen(name) + 1) != 0;)
        index++;
    bool ok = settings_set_nth(settings, "sweep", index, sweep, error);
    free(sweep);
    return ok;
}

bool settings_set(Settings *settings, const char *name, const char *text, Error *error)
{
    const Option *option = option_find(settings->tables, name);
    if (!option)
        return fail_usage(error, "unknown option --%s", name);
    if (option->flags & OPTION_LIST_SWEEPS && strpbrk(text, ",:"))
        return set_sweep(settings, name, text, error);
    if (!(text = option_validate(option, text, error)))
        return false;
    char *copy = xstrdup(text); /* first, since `text` may be the value that is replaced */
    if (!(option->flags & OPTION_REPEATED))
        settings_unset(settings, name);
    ARRAY_GROW(settings->items, settings->count);
    settings->items[settings->count++] = (Setting){option, copy};
    return true;
}

void settings_add_operand(Settings *settings, const char *text)
{
    lines_add(&settings->operands, "%s", text);
}

void settings_set_operand(Settings *settings, size_t index, const char *text)
{
    while (settings->operands.count <= index)
        lines_add(&settings->operands, "%s", "");
    char *copy = xstrdup(text);
    free(settings->operands.items[index]);
    settings->operands.items[index] = copy;
}

const char *settings_nth(const Settings *settings, const char *name, size_t index)
{
    for (size_t i = 0; i < settings->count; i++)
        if (strcmp(settings->items[i].option->name, name) == 0 && index-- == 0)
            return settings->items[i].text;
    return NULL;
}

bool settings_given(const Settings *settings, const char *name)
{
    return settings_nth(settings, name, 0) != NULL;
}

const char *settings_nth_or_default(const Settings *settings, const char *name, size_t index)
{
    const char *text = settings_nth(settings, name, index);
    return text ? text : option_find(settings->tables, name)->default_value;
}

size_t settings_count(const Settings *settings, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < settings->count; i++)
        count += strcmp(settings->items[i].option->name, name) == 0;
    return count;
}

bool settings_set_nth(Settings *settings, const char *name, size_t index, const char *text, Error *error)
{
    const Option *option = option_find(settings->tables, name);
    bool repeated = option && option->flags & OPTION_REPEATED;
    while (repeated && settings_count(settings, name) < index)
        if (!settings_set(settings, name, option->default_value, error))
            return false;
    if (!settings_set(settings, name, text, error))
        return false;
    for (Setting *old = settings->items; repeated && old + 1 < settings->items + settings->count; old++) {
        if (old->option == option && index-- == 0) {
            free(old->text);
            old->text = settings->items[--settings->count].text;
            break;
        }
    }
    return true;
}
/* NOLINTEND(misc-no-recursion) */

const char *settings_text(const Settings *settings, const char *name)
{
    return settings_nth_or_default(settings, name, 0);
}

int64_t settings_integer(const Settings *settings, const char *name)
{
    const char *text = settings_text(settings, name);
    return text ? strtoll(text, NULL, 10) : 0;
}

double settings_number(const Settings *settings, const char *name)
{
    const char *text = settings_text(settings, name);
    double value;
    return text && parse_number(text, &value) ? value : 0;
}

bool settings_store(const Settings *settings, const Option *option)
{
    if (!(option->flags & OPTION_STORED) || !(option->flags & OPTION_RARE))
        return option->flags & OPTION_STORED;
    const char *text = settings_nth(settings, option->name, 0);
    return text && (!option->default_value || strcmp(text, option->default_value) != 0);
}

const Choice *settings_choice(const Settings *settings, const char *name)
{
    const char *text = settings_text(settings, name);
    return text ? option_find_choice(option_find(settings->tables, name), text) : NULL;
}

void settings_copy(Settings *copy, const Settings *settings)
{
    *copy = (Settings){.tables = settings->tables};
    for (const Setting *item = settings->items; copy->count < settings->count; item++) {
        ARRAY_GROW(copy->items, copy->count);
        copy->items[copy->count++] = (Setting){item->option, xstrdup(item->text)};
    }
    lines_extend(&copy->operands, &settings->operands);
}

void settings_free(Settings *settings)
{
    for (size_t i = 0; i < settings->count; i++)
        free(settings->items[i].text);
    free(settings->items);
    lines_free(&settings->operands);
    *settings = (Settings){.tables = settings->tables};
}
