#include "job/recipe_read.h"

#include "base/path.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

/* A recipe written by hand may have a path in place of a description, relative to its own folder. */
static const char *find_input(const cJSON *input, Finder *finder, Error *error)
{
    const char *path = finder->recipe_path;
    if (cJSON_IsString(input) && strchr(input->valuestring, '/')) {
        char *typed = path_expand_home(input->valuestring);
        const char *whole = typed
                                ? arena_printf(&finder->arena, "%.*s%s",
                                               *typed == '/' ? 0 : (int)(path_name(path) - path), path, typed)
                                : NULL;
        free(typed);
        if (!whole)
            error_set_memory(error);
        return whole;
    }
    double size = cJSON_GetNumberValue(json_get(input, "size"));
    Wanted wanted = {cJSON_GetStringValue(cJSON_IsString(input) ? input : json_get(input, "name")),
                     size >= 0 && size < 0x1p62 ? (uint64_t)size : 0,
                     cJSON_GetStringValue(json_get(input, "fingerprint")),
                     cJSON_GetStringValue(json_get(input, "sample"))};
    if (wanted.name)
        return finder_find(finder, wanted, error);
    error_set(error, ERROR_FAILED, "an input has no name");
    return NULL;
}

/* A map becomes "BASE=0,IN00=1" and a list "0,1". */
static bool set_weights(Settings *settings, const char *name, const cJSON *weights, Error *error)
{
    char text[MAX_BLOCKS * 48] = "";
    if (cJSON_GetArraySize(weights) > MAX_BLOCKS)
        return fail(error, "%s has over %d weights", name, MAX_BLOCKS);
    for (const cJSON *item = weights->child; item; item = item->next) {
        if (!cJSON_IsNumber(item))
            return fail(error, "%s: the weight %.16s is not a JSON number, which has no quotes", name,
                        item->string ? item->string : "in its list");
        append(text, sizeof text, "%s%.16s%s%s", *text ? "," : "", item->string ? item->string : "",
               item->string ? "=" : "", format_exact(item->valuedouble).text);
    }
    return settings_set(settings, name, text, error);
}

static bool set_value(Settings *settings, const Option *option, const cJSON *value, Error *error)
{
    if (option->type == OPTION_FLAG ? !cJSON_IsBool(value) : !cJSON_IsString(value) && !cJSON_IsNumber(value))
        return fail(error, "%s must be %s", option->name,
                    option->type == OPTION_FLAG ? "true or false" : "text or a number");
    Label number = format_exact(value->valuedouble);
    return cJSON_IsFalse(value) || settings_set(settings, option->name,
                                                cJSON_IsTrue(value)     ? ""
                                                : cJSON_IsString(value) ? value->valuestring
                                                                        : number.text,
                                                error);
}

static bool read_value(const cJSON *item, const Option *option, Finder *finder, Settings *settings,
                       Error *error)
{
    if (option->type == OPTION_WEIGHTS && (cJSON_IsObject(item) || cJSON_IsArray(item)))
        return set_weights(settings, option->name, item, error);
    if (option->type != OPTION_MODEL ||
        (cJSON_IsString(item) && option_find_choice(option, item->valuestring)))
        return set_value(settings, option, item, error);
    const char *path = find_input(item, finder, error);
    return path && (!*path || settings_set(settings, option->name, path, error));
}

static bool read_option(const cJSON *item, Finder *finder, Settings *settings, Error *error)
{
    const Option *option = option_find(settings->tables, item->string);
    if (!option)
        return fail(error, "it has the option \"%.40s\", which this version does not", item->string);
    if (!(option->flags & OPTION_STORED)) {
        lines_add(finder->warnings, "%s: a recipe cannot set \"%s\"; it is ignored", finder->recipe_path,
                  option->name);
        return true;
    }
    if (settings_given(settings, option->name))
        return fail(error, "%s is given twice", option->name);
    if (!(option->flags & OPTION_REPEATED) || !cJSON_IsArray(item))
        return cJSON_IsNull(item) || read_value(item, option, finder, settings, error);
    for (const cJSON *value = item->child; value; value = value->next)
        if (!read_value(value, option, finder, settings, error))
            return false;
    return true;
}

/* A misspelt "options", or an option outside them, would otherwise pass as the defaults. */
static bool check_keys(const cJSON *json, const Finder *finder, Error *error)
{
    const char *const *keys = LIST("format", "version", "operation", "inputs", "options");
    for (const cJSON *item = json->child; item; item = item->next)
        if (!equals_any(item->string, keys))
            lines_add(finder->warnings, "%s: the key \"%.40s\" is ignored; options go under \"options\"",
                      finder->recipe_path, item->string);
    return json_check_once(json, keys, error);
}

bool recipe_from_json(const cJSON *json, Finder *finder, Recipe *recipe, Error *error)
{
    const char *name = cJSON_GetStringValue(json_get(json, "operation"));
    const cJSON *inputs = json_get(json, "inputs"), *options = json_get(json, "options");
    if (cJSON_GetNumberValue(json_get(json, "version")) > RECIPE_VERSION)
        return fail(error, "the recipe is from a newer sdbench");
    if (!name || !inputs || !cJSON_IsArray(inputs) || (options && !cJSON_IsObject(options)))
        return fail(error, "a recipe needs an \"operation\", a list of \"inputs\" and a map of \"options\"");
    if (!check_keys(json, finder, error))
        return false;
    const Operation *operation = operation_find(name);
    if (!operation)
        return fail(error, "its operation, \"%.40s\", is not one that this version has", name);
    if (!option_find(operation->tables, "output"))
        return fail(error, "it was made by `sdbench %s`, from no other file", name);
    if ((size_t)cJSON_GetArraySize(inputs) > operation->max_operands)
        return fail(error, "it has %d inputs, but %s takes %s", cJSON_GetArraySize(inputs), name,
                    operation->operands);
    *recipe = recipe_for(operation);
    for (const cJSON *item = options ? options->child : NULL; item; item = item->next)
        if (!read_option(item, finder, &recipe->settings, error))
            return false;
    for (const cJSON *input = inputs->child; input; input = input->next) {
        const char *path = find_input(input, finder, error);
        if (!path || !settings_add_operand(&recipe->settings, path, error))
            return false;
    }
    return true;
}
