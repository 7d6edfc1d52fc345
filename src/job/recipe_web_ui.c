/* The recipes of A1111's merger and of SuperMerger. They name their inputs by hashes, which another key
 * explains. */
#include "base/text.h"
#include "job/recipe_read.h"
#include "model/card.h"
#include "ops/merge/methods.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_VALUES = 100000
};

typedef struct {
    const cJSON *json, *models;
    Finder *finder;
    Settings *settings;
} Reader;

static bool read_method(const Reader *reader, const char *name, Error *error)
{
    static const char *const methods[][2] = {{"weight", "weighted_sum"},
                                             {"no interp", "weighted_sum"},
                                             {"add", "add_difference"},
                                             {"triple", "triple_sum"},
                                             {"twice", "sum_twice"}};
    for (size_t i = 0; name && i < COUNT_OF(methods); i++)
        if (strcasestr(name, methods[i][0]))
            return settings_set(reader->settings, "method", methods[i][1], error);
    return fail(error, "its method, \"%.60s\", is not one that this version has", name ? name : "");
}

static void append_values(const cJSON *json, char *text, size_t size)
{
    bool list = json && cJSON_IsArray(json);
    for (const cJSON *item = list ? json->child : json; item; item = list ? item->next : NULL)
        append(text, size, "%s%s", *text ? "," : "",
               cJSON_IsString(item)   ? item->valuestring
               : cJSON_IsNumber(item) ? format_exact(item->valuedouble).text
                                      : "none");
}

/* SuperMerger keeps BASE apart from its list, and uses it for every block unless "mbw" is on. */
static bool read_weights(const Reader *reader, const char *option, const char *base_key, const char *list_key,
                         Error *error)
{
    char base[64] = "", text[MAX_BLOCKS * 32] = "";
    append_values(json_get(reader->json, base_key), base, sizeof base);
    if (list_key && !cJSON_IsFalse(json_get(reader->json, "mbw")) &&
        !cJSON_IsNull(json_get(reader->json, list_key)))
        append_values(json_get(reader->json, list_key), text, sizeof text);
    int count = 1;
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++)
        count++;
    const char *whole = !*text ? base
                        : count == 25 || count == 19 || count == 60
                            ? arena_printf(&reader->finder->arena, "%s,%s", base, text)
                            : text;
    if (!whole)
        return fail_memory(error);
    return *whole ? settings_set(reader->settings, option, whole, error)
                  : fail(error, "it has no %s", base_key);
}

/* A name may come with a folder, as Windows writes it too, and with its short hash in brackets. */
static bool read_input(const Reader *reader, const char *key, Error *error)
{
    const char *hash = card_value(reader->json, key),
               *name = hash ? cJSON_GetStringValue(json_get(json_get(reader->models, hash), "name")) : NULL;
    if (!hash && !reader->finder->lenient)
        return fail(error, "it does not say what its %s was", key);
    char *copy = arena_printf(&reader->finder->arena, "%s", name ? name : hash ? hash : key);
    if (!copy)
        return fail_memory(error);
    for (char *slash; (slash = strpbrk(copy, "/\\"));)
        copy = slash + 1;
    if (ends_with(copy, "]") && strrchr(copy, '['))
        *strrchr(copy, '[') = '\0';
    const char *path = finder_find(reader->finder, (Wanted){.name = trim(copy)}, error);
    return path && settings_add_operand(reader->settings, path, error);
}

static void warn_of_the_rest(const Reader *reader)
{
    for (const char *const *key = LIST("calcmode", "elemental_merge", "bake_in_vae", "discard_weights"); *key;
         key++) {
        const char *text = card_value(reader->json, *key);
        if (text && strcmp(text, "normal") != 0)
            lines_add(reader->finder->warnings, "its %s, \"%.80s\", is not reproduced", *key, text);
    }
}

static bool read_recipe(const Reader *reader, Error *error)
{
    const char *type = card_value(reader->json, "type");
    bool plain = type && strcmp(type, "webui") == 0;
    if (!plain && (!type || !strstr(type, "supermerger")))
        return fail(error, "it is of the type \"%.40s\"; A1111's and SuperMerger's can be read",
                    type ? type : "");
    const char *mode = card_value(reader->json, plain ? "interp_method" : "mode");
    if (!read_method(reader, mode, error))
        return false;
    const Method *method = (const Method *)settings_choice(reader->settings, "method");
    bool copy = strcasestr(mode, "no interp") != NULL;
    bool ok = copy    ? settings_set(reader->settings, "alpha", "0", error)
              : plain ? read_weights(reader, "alpha", "multiplier", NULL, error)
                      : read_weights(reader, "alpha", "base_alpha", "weights_alpha", error) &&
                            (!method->uses_beta ||
                             read_weights(reader, "beta", "base_beta", "weights_beta", error));
    const char *const *keys = plain
                                  ? LIST("primary_model_hash", "secondary_model_hash", "tertiary_model_hash")
                                  : LIST("model_a", "model_b", "model_c");
    for (int i = 0; ok && i < LESSER(method->inputs, MAX_TERMS); i++)
        ok = read_input(reader, keys[copy ? 0 : i], error);
    warn_of_the_rest(reader);
    return ok && (!cJSON_IsTrue(json_get(reader->json, "save_as_half")) ||
                  settings_set(reader->settings, "dtype", "f16", error));
}

bool recipe_from_web_ui(const cJSON *metadata, Finder *finder, Recipe *recipe, Error *error)
{
    *recipe = recipe_for(&merge_operation);
    Error ignored;
    cJSON *json =
        json_parse_copy(cJSON_GetStringValue(json_get(metadata, WEB_UI_RECIPE_KEY)), MAX_VALUES, error);
    cJSON *models =
        json_parse_copy(cJSON_GetStringValue(json_get(metadata, "sd_merge_models")), MAX_VALUES, &ignored);
    bool ok = json && read_recipe(&(Reader){json, models, finder, &recipe->settings}, error);
    cJSON_Delete(json);
    cJSON_Delete(models);
    return ok || fail_within(error, WEB_UI_RECIPE_KEY);
}
