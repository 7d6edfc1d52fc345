#include "ops/settings.h"

#include "base/array.h"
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

bool settings_set(Settings *settings, const char *name, const char *text, Error *error)
{
    const Option *option = option_find(settings->tables, name);
    if (!option)
        return fail_usage(error, "unknown option --%s", name);
    char sweep[4096] = "";
    if (option->flags & OPTION_LADDER && strpbrk(text, ",:")) {
        append(sweep, sizeof sweep, "%s=%s", name, text);
        const char *other = settings_nth(settings, "sweep", 0);
        if (other && strncmp(other, sweep, strlen(name) + 1) != 0)
            return fail_usage(error, "a list for --%s is a sweep, and there is one already", name);
        option = option_find(settings->tables, name = "sweep");
        text = sweep;
    }
    if (!(text = option_validate(option, text, error)))
        return false;
    char *copy = strdup(text);
    if (copy && !(option->flags & OPTION_REPEATED))
        settings_unset(settings, name);
    if (!copy || !ARRAY_GROW(settings->items, settings->count)) {
        free(copy);
        return fail_memory(error);
    }
    settings->items[settings->count++] = (Setting){option, copy};
    return true;
}

bool settings_add_operand(Settings *settings, const char *text, Error *error)
{
    size_t before = settings->operands.count;
    lines_add(&settings->operands, "%s", text);
    return settings->operands.count > before || fail_memory(error);
}

bool settings_set_operand(Settings *settings, size_t index, const char *text, Error *error)
{
    while (settings->operands.count <= index)
        if (!settings_add_operand(settings, "", error))
            return false;
    char *copy = strdup(text);
    if (!copy)
        return fail_memory(error);
    free(settings->operands.items[index]);
    settings->operands.items[index] = copy;
    return true;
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

const char *settings_nth_or_fallback(const Settings *settings, const char *name, size_t index)
{
    const char *text = settings_nth(settings, name, index);
    return text ? text : option_find(settings->tables, name)->fallback;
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
        if (!settings_set(settings, name, option->fallback, error))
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

const char *settings_text(const Settings *settings, const char *name)
{
    return settings_nth_or_fallback(settings, name, 0);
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

const Choice *settings_choice(const Settings *settings, const char *name)
{
    return option_find_choice(option_find(settings->tables, name), settings_text(settings, name));
}

bool settings_copy(Settings *copy, const Settings *settings, Error *error)
{
    *copy = (Settings){.tables = settings->tables};
    bool ok = true;
    for (size_t i = 0; ok && i < settings->count; i++)
        ok = settings_set(copy, settings->items[i].option->name, settings->items[i].text, error);
    for (size_t i = 0; ok && i < settings->operands.count; i++)
        ok = settings_add_operand(copy, settings->operands.items[i], error);
    return ok;
}

void settings_free(Settings *settings)
{
    for (size_t i = 0; i < settings->count; i++)
        free(settings->items[i].text);
    free(settings->items);
    lines_free(&settings->operands);
    *settings = (Settings){.tables = settings->tables};
}
