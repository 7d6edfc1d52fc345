/* One preset: its name, comparing it, and its JSON. */
#include "weights/preset.h"

#include "base/text.h"
#include "base/unicode.h"

#include <assert.h>
#include <math.h>
#include <string.h>

bool preset_set_name(Preset *preset, const char *name, Error *error)
{
    double number;
    size_t length = strlen(name);
    if (length == 0)
        return fail(error, "a preset needs a name");
    if (length >= sizeof preset->name)
        return fail(error, "a preset's name is limited to %zu bytes", sizeof preset->name - 1);
    if (!utf8_is_safe(name) || name[0] == ' ' || name[length - 1] == ' ')
        return fail(error, "a preset's name must be printable UTF-8 with no space at either end");
    if (strpbrk(name, ",;=") || parse_number(name, &number))
        return fail(
            error, "\"%s\" would be read as weights; a preset's name cannot be a number or hold , ; =", name);
    memcpy(preset->name, name, length + 1);
    return true;
}

void preset_set_list(Preset *preset, const double *values, int count)
{
    assert(count >= 0 && count <= MAX_BLOCKS);
    preset->count = count;
    preset->named = preset->is_curve = false;
    memcpy(preset->values, values, (size_t)count * sizeof *values);
}

void preset_set_weights(Preset *preset, const Blocks *blocks, const double *weights)
{
    preset_set_list(preset, weights, blocks->count);
    preset->named = !blocks_go_by_length(blocks);
    for (int i = 0; i < blocks->count; i++)
        memcpy(preset->block_names[i], blocks->items[i].name, sizeof preset->block_names[i]);
}

void preset_copy_weights(Preset *preset, const Preset *from)
{
    preset_set_list(preset, from->values, from->count);
    preset->named = from->named;
    memcpy(preset->block_names, from->block_names, sizeof preset->block_names);
}

WeightUse preset_use(const Preset *preset)
{
    return preset->named ? USE_MERGE : weight_list_use(preset->count);
}

void preset_blocks(const Preset *preset, Blocks *blocks)
{
    if (!preset->named) {
        weight_list_blocks(preset->count, blocks);
        return;
    }
    *blocks = (Blocks){.family = FAMILY_UNKNOWN, .count = preset->count};
    for (int i = 0; i < preset->count; i++)
        memcpy(blocks->items[i].name, preset->block_names[i], sizeof blocks->items[i].name);
}

bool preset_names_match(const Preset *preset, const Blocks *blocks)
{
    bool match = preset->count == blocks->count;
    for (int i = 0; match && i < preset->count; i++)
        match = strcmp(preset->block_names[i], blocks->items[i].name) == 0;
    return match;
}

static bool within(const Preset *a, const Preset *b, int skipped, double tolerance)
{
    bool equal = a->count + skipped == b->count && a->named == b->named;
    for (int i = 0; equal && i < a->count; i++)
        equal = fabs(a->values[i] - b->values[i + skipped]) <= tolerance &&
                (!a->named || strcmp(a->block_names[i], b->block_names[i]) == 0);
    return equal;
}

bool preset_nearly_equal(const Preset *a, const Preset *b)
{
    bool a_lacks_base = a->count == 25 && b->count == 26 && b->values[0] == 0;
    return within(a, b, a_lacks_base, 1e-8);
}

bool preset_equal(const Preset *a, const Preset *b)
{
    return within(a, b, 0, 0);
}

cJSON *preset_to_json(const Preset *preset)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", preset->name);
    cJSON *weights =
        preset->named ? cJSON_AddObjectToObject(json, "weights") : cJSON_AddArrayToObject(json, "weights");
    for (int i = 0; i < preset->count; i++) {
        if (preset->named)
            json_add_number(weights, preset->block_names[i], preset->values[i]);
        else
            cJSON_AddItemToArray(weights, json_exact_number(preset->values[i]));
    }
    return json;
}

static bool read_weights(Preset *preset, const cJSON *weights, Error *error)
{
    bool named = cJSON_IsObject(weights);
    if (!named && !cJSON_IsArray(weights))
        return fail(error, "has no weights");
    int count = cJSON_GetArraySize(weights);
    Family family;
    if (named ? count < 1 || count > MAX_BLOCKS : !weight_list_family(count, &family))
        return fail(error, "has %d values", count) || weight_list_name_lengths(error);

    double values[MAX_BLOCKS];
    int i = 0;
    for (const cJSON *value = weights->child; value; value = value->next, i++) {
        if (!cJSON_IsNumber(value) || !isfinite(value->valuedouble))
            return fail(error, "value %d is not a finite number", i + 1);
        if (named && strlen(value->string) >= sizeof preset->block_names[i])
            return fail(error, "no block is named \"%.40s\"", value->string);
        append(preset->block_names[i], sizeof preset->block_names[i], "%s", named ? value->string : "");
        values[i] = value->valuedouble;
    }
    preset_set_list(preset, values, count);
    preset->named = named;
    return true;
}

bool preset_from_json(Preset *preset, const cJSON *json, Error *error)
{
    *preset = (Preset){0};
    const char *name = cJSON_GetStringValue(json_get(json, "name"));
    return preset_set_name(preset, name ? name : "", error) &&
           json_check_once(json, LIST("name", "weights"), error) &&
           (read_weights(preset, json_get(json, "weights"), error) || fail_within(error, "preset %s", name));
}
