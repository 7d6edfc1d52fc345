#include "job/stacking.h"

#include "base/path.h"
#include "format/model_files.h"
#include "job/finder.h"
#include "job/preferences.h"
#include "model/lora/tag.h"
#include "ops/lora/stack.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *path, *values[STACK_OPTION_COUNT];
    size_t setting; /* the --lora that named it */
} Member;

typedef struct {
    Settings *settings;
    Member members[MAX_STACK];
    size_t count;
    Finder finder;
    Preferences preferences;
} Stacker;

static bool add_member(Stacker *stacker, Member member, Error *error)
{
    if (stacker->count == MAX_STACK)
        return fail_usage(error, "over the limit of %d LoRAs", MAX_STACK);
    stacker->members[stacker->count++] = member;
    return true;
}

static const char *locate(Stacker *stacker, const char *name, Error *error)
{
    if (strchr(name, '/') && path_exists(name) && !path_is_folder(name))
        return name;
    if (!stacker->finder.listed && !preferences_load(&stacker->preferences, error))
        lines_add(stacker->finder.warnings, "%s", error->message);
    for (char *slash = (char *)name; (slash = strchr(slash, '\\'));)
        *slash = '/';
    return finder_find_lora(&stacker->finder, name, error);
}

/* A prompt's words are passed over, but not what was surely meant as a LoRA. */
static bool check_words(const Stacker *stacker, const char *start, const char *end, Error *error)
{
    char text[400] = "", *rest = text;
    append(text, sizeof text, "%.*s", (int)(end - start), start);
    if (strchr(text, '<') && strchr(text, '>'))
        lines_add(stacker->finder.warnings, "\"%s\" is no <lora:NAME> tag, and is passed over",
                  trim(strchr(text, '<')));
    for (const char *word; (word = strsep(&rest, " ,\t\r\n"));)
        if (is_model_file_name(word))
            return fail_usage(error, "%s stands among tags; write it as <lora:%s>", word, word);
    return true;
}

static bool add_members(Stacker *stacker, const char *given, size_t setting, Error *error)
{
    char *text = arena_printf(&stacker->finder.arena, "%s", given);
    if (!text)
        return fail_memory(error);
    if (!tag_find(text) || path_exists(text))
        return add_member(stacker, (Member){.path = text, .setting = setting}, error);
    while (tag_find(text)) {
        if (!check_words(stacker, text, tag_find(text), error))
            return false;
        text = tag_find(text);
        Tag tag;
        const char *path = tag_parse(&text, &tag, error) ? locate(stacker, tag.name, error) : NULL;
        if (!path || !add_member(stacker,
                                 (Member){path,
                                          {[STACK_STRENGTH] = tag.strength,
                                           [STACK_BLOCKS] = tag.blocks,
                                           [STACK_TEXT_STRENGTH] = tag.text_strength},
                                          setting},
                                 error))
            return false;
    }
    return check_words(stacker, text, text + strlen(text), error);
}

/* The nth value goes with the nth LoRA. Where there are fewer, and LoRAs are options too, each follows its
 * own. */
static bool assign(Stacker *stacker, size_t which, bool by_position, Error *error)
{
    const Settings *settings = stacker->settings;
    const Option *option = &stack_options[which];
    size_t count = settings_count(settings, option->name), next = 0;
    if (count > stacker->count)
        return fail_usage(error, "--%s is given %zu time%s, but there %s %zu LoRA%s", option->name, count,
                          PLURAL(count), stacker->count == 1 ? "is" : "are", stacker->count,
                          PLURAL(stacker->count));
    for (size_t i = 0; i < settings->count; i++) {
        if (settings->items[i].option != option)
            continue;
        const Member *members = stacker->members;
        bool follows = by_position && count < stacker->count;
        size_t member = next;
        for (size_t later = next; follows && later < stacker->count && members[later].setting < i; later++)
            member = members[later].setting > members[member].setting ? later : member;
        if (member == stacker->count || (follows && member && members[member].setting > i))
            return fail_usage(error, "one --lora is followed by two --%s", option->name);
        if (!(stacker->members[member].values[which] =
                  arena_printf(&stacker->finder.arena, "%s", settings->items[i].text)))
            return fail_memory(error);
        next = member + 1;
    }
    return true;
}

static bool store(Stacker *stacker, size_t first_lora, Error *error)
{
    Settings *settings = stacker->settings;
    bool ok = true, text_differs = false;
    stack_unset(settings);
    for (size_t i = 0; i < stacker->count; i++)
        text_differs |= stacker->members[i].values[STACK_TEXT_STRENGTH] != NULL;
    for (size_t i = 0; ok && i < stacker->count; i++) {
        const Member *member = &stacker->members[i];
        ok = first_lora ? settings_set_operand(settings, first_lora - 1 + i, member->path, error)
                        : settings_set(settings, "lora", member->path, error);
        for (size_t which = 0; ok && which < STACK_OPTION_COUNT; which++) {
            const Option *option = &stack_options[which];
            const char *value = member->values[which];
            if (which != STACK_TEXT_STRENGTH || text_differs)
                ok = settings_set(settings, option->name, value ? value : option->fallback, error);
        }
    }
    return ok;
}

bool stacking_settle(Recipe *recipe, Lines *warnings, Error *error)
{
    Settings *settings = &recipe->settings;
    size_t first_lora = recipe->operation->first_lora;
    if (!option_tables_include(settings->tables, stack_options))
        return true;
    Stacker stacker = {.settings = settings};
    stacker.finder = (Finder){.recipe_path = first_lora == 1 ? "." : settings->operands.items[0],
                              .folders = &stacker.preferences.folders,
                              .warnings = warnings};
    bool ok = true;
    for (size_t i = first_lora; ok && i && i <= settings->operands.count; i++)
        ok = add_members(&stacker, settings->operands.items[i - 1], 0, error);
    for (size_t i = 0; ok && i < settings->count; i++)
        if (settings->items[i].option == lora_option)
            ok = add_members(&stacker, settings->items[i].text, i, error);
    for (size_t which = 0; ok && which < STACK_OPTION_COUNT; which++)
        ok = assign(&stacker, which, !first_lora, error);
    ok = ok && store(&stacker, first_lora, error);
    finder_free(&stacker.finder);
    preferences_free(&stacker.preferences);
    return ok;
}
