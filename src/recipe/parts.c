/* The files and steps that a stored recipe lists, and the checks on how they fit together. All of that comes
 * before any option is read or any file is sought. */
#include "recipe/parts.h"

#include "base/array.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_ID_BYTES = 100
};

bool stored_file_read(RecipeParts *parts, const cJSON *json, Allowed allowed, Wanted *wanted, Error *error)
{
    const char *const *keys = parts->items ? LIST("name", "path", "size", "fingerprint", "sample", "from")
                                           : LIST("name", "size", "fingerprint", "sample");
    double size = cJSON_GetNumberValue(json_get(json, "size"));
    *wanted = (Wanted){.name = cJSON_GetStringValue(cJSON_IsString(json) ? json : json_get(json, "name")),
                       .size = size >= 0 && size < 0x1p62 ? (uint64_t)size : 0,
                       .fingerprint = cJSON_GetStringValue(json_get(json, "fingerprint")),
                       .sample = cJSON_GetStringValue(json_get(json, "sample"))};
    char *path = parts->items ? json_to_path(json_get(json, "path")) : NULL;
    wanted->path = path ? arena_printf(parts->arena, "%s", path) : NULL;
    free(path);
    if (cJSON_IsString(json) && strchr(json->valuestring, '/'))
        wanted->path = json->valuestring;
    if (wanted->path && (!wanted->name || cJSON_IsString(json)))
        wanted->name = path_name(wanted->path);
    return json_check_known(json, keys, "an input", allowed, error) && json_check_once(json, keys, error) &&
           (wanted->name || fail(error, "an input has no name"));
}

bool stored_value_is_choice(const Option *option, const cJSON *item)
{
    return cJSON_IsString(item) && option_find_choice(option, item->valuestring);
}

const Operation *stored_step_operation(const cJSON *json, const char *what, Error *error)
{
    const char *name = cJSON_GetStringValue(json_get(json, "operation"));
    const cJSON *inputs = json_get(json, "inputs"), *options = json_get(json, "options");
    const Operation *operation = name ? operation_find(name) : NULL;
    if (!name || !cJSON_IsArray(inputs) || (options && !cJSON_IsObject(options)))
        error_set(error, ERROR_FAILED,
                  "%s needs an \"operation\", a list of \"inputs\" and a map of \"options\"", what);
    else if (!operation)
        error_set(error, ERROR_FAILED,
                  "its operation, \"%.40s\", is not one that this version has; spell it as `sdbench --help` "
                  "does, as in \"lora apply\"",
                  name);
    else if (!option_find(operation->tables, "output"))
        error_set(error, ERROR_FAILED, "it was made by `sdbench %s`, from no other file", name);
    else if ((size_t)cJSON_GetArraySize(inputs) > operation->max_operands)
        error_set(error, ERROR_FAILED, "it has %d inputs, but %s takes %s", cJSON_GetArraySize(inputs), name,
                  operation->operands);
    else
        return operation;
    return NULL;
}

RecipePart *parts_find(const RecipeParts *parts, const cJSON *id)
{
    for (size_t i = 0; cJSON_IsString(id) && i < parts->count; i++)
        if (strcmp(parts->items[i].id, id->valuestring) == 0)
            return &parts->items[i];
    return NULL;
}

/* NOLINTBEGIN(misc-no-recursion): a cycle is refused, and the number of steps is limited */

static bool check_part(RecipeParts *parts, RecipePart *part, Error *error);

static bool add_use(RecipeParts *parts, RecipePart *user, const cJSON *id, Error *error)
{
    RecipePart *part = parts_find(parts, id);
    if (!cJSON_IsString(id))
        return fail(error, "a model is named by its id, and files are described under \"inputs\" at the top");
    if (!part)
        return fail(error,
                    "\"%.100s\" is missing: no step and no input has that id; a file gets its id under "
                    "\"inputs\" at the top",
                    id->valuestring);
    if (part->checking)
        return fail(error, "it needs \"%s\", and so its own result; steps cannot form a cycle", part->id);
    part->used = true;
    ARRAY_GROW(user->uses, user->use_count);
    user->uses[user->use_count++] = part;
    return check_part(parts, part, error);
}

/* In {"vae": "b"} the choice wins, which is harmless only if the id b is that same model. */
static bool check_choice(const RecipeParts *parts, const RecipePart *step, const cJSON *item, Error *error)
{
    const RecipePart *part = parts_find(parts, item);
    const char *id = item->valuestring;
    int operand = *id && !id[1] ? (*id | ' ') - 'a' : -1;
    return !part || part == parts_find(parts, cJSON_GetArrayItem(json_get(step->json, "inputs"), operand)) ||
           fail(error, "\"%s\" is an id, and also a choice of %s; give that model another id", id,
                item->string);
}

static bool add_option_uses(RecipeParts *parts, RecipePart *step, const cJSON *options, Error *error)
{
    for (const cJSON *item = options ? options->child : NULL; item; item = item->next) {
        const Option *option = option_find(step->operation->tables, item->string);
        if (!option || option->type != OPTION_MODEL || cJSON_IsNull(item))
            continue;
        bool list = option->flags & OPTION_REPEATED && cJSON_IsArray(item);
        for (const cJSON *id = list ? item->child : item; id; id = list ? id->next : NULL)
            if (!(stored_value_is_choice(option, id) ? check_choice(parts, step, id, error)
                                                     : add_use(parts, step, id, error)))
                return false;
    }
    return true;
}

static bool check_step(RecipeParts *parts, RecipePart *step, Error *error)
{
    const char *const *keys = LIST("id", "operation", "inputs", "options");
    if (!json_check_known(step->json, keys, "a step", parts->allowed, error) ||
        !json_check_once(step->json, keys, error) ||
        !(step->operation = stored_step_operation(step->json, "it", error)))
        return false;
    for (const cJSON *id = json_get(step->json, "inputs")->child; id; id = id->next)
        if (!add_use(parts, step, id, error))
            return false;
    return add_option_uses(parts, step, json_get(step->json, "options"), error);
}

static bool check_file(RecipeParts *parts, RecipePart *file, Error *error)
{
    Wanted wanted;
    const cJSON *from = json_get(file->json, "from");
    if (!stored_file_read(parts, file->json, parts->allowed, &wanted, error) ||
        (from && !add_use(parts, file, from, error)))
        return false;
    return !from || (file->uses[0]->is_step && wanted.fingerprint && wanted.sample) ||
           fail(error, "\"from\" names the step that made the file, and needs its fingerprint and sample");
}

static bool check_part(RecipeParts *parts, RecipePart *part, Error *error)
{
    if (part->checked)
        return true;
    part->checking = true;
    part->checked = (part->is_step ? check_step : check_file)(parts, part, error);
    part->checking = false;
    if (!part->checked && !parts->placed)
        error_prefix(error, "%s \"%s\"", part->is_step ? "step" : "input", part->id);
    parts->placed |= !part->checked;
    return part->checked;
}

/* NOLINTEND(misc-no-recursion) */

static bool add_part(RecipeParts *parts, RecipePart part, Error *error)
{
    if (!part.id || !*part.id || strlen(part.id) > MAX_ID_BYTES)
        return fail(error, "each step and input needs an \"id\", which is text of 1 to %d bytes",
                    MAX_ID_BYTES);
    for (size_t i = 0; i < parts->count; i++)
        if (strcmp(parts->items[i].id, part.id) == 0)
            return fail(error, "the id \"%s\" is given twice; each step and input needs its own", part.id);
    parts->items[parts->count++] = part;
    return true;
}

bool parts_read(RecipeParts *parts, const cJSON *json, Error *error)
{
    const cJSON *files = json_get(json, "inputs"), *steps = json_get(json, "steps");
    int file_count = cJSON_GetArraySize(files), step_count = cJSON_GetArraySize(steps);
    if (!cJSON_IsObject(files) || !cJSON_IsArray(steps) || !step_count)
        return fail(error, "a recipe of version 2 needs a map of \"inputs\" and a list of \"steps\"");
    if (step_count > MAX_STEPS)
        return fail(error, "it has %d steps, over the limit of %d; write a part of it as a model first",
                    step_count, MAX_STEPS);
    if (file_count > MAX_RECIPE_FILES)
        return fail(error, "it has %d inputs, over the limit of %d", file_count, MAX_RECIPE_FILES);
    parts->items = xcalloc((size_t)file_count + (size_t)step_count, sizeof(RecipePart));
    bool ok = true;
    for (const cJSON *file = files->child; ok && file; file = file->next)
        ok = add_part(parts, (RecipePart){.id = file->string, .json = file}, error);
    for (const cJSON *step = steps->child; ok && step; step = step->next)
        ok = add_part(
            parts,
            (RecipePart){.id = cJSON_GetStringValue(json_get(step, "id")), .json = step, .is_step = true},
            error);
    for (size_t i = 0; ok && i < parts->count; i++)
        ok = check_part(parts, &parts->items[i], error);
    return ok;
}

RecipePart *parts_last(const RecipeParts *parts, const char *id, Error *error)
{
    RecipePart *last = NULL;
    size_t count = 0;
    for (RecipePart *part = parts->items; part < parts->items + parts->count; part++) {
        if (part->is_step && (id ? strcmp(part->id, id) == 0 : !part->used)) {
            last = part;
            count++;
        }
    }
    if (count != 1 && id)
        error_set(error, ERROR_FAILED, "the output is to come from \"%.100s\", but that step is missing", id);
    else if (count != 1)
        error_set(error, ERROR_FAILED,
                  "%zu steps could be the last; name one with \"output\": {\"from\": ID}", count);
    return count == 1 ? last : NULL;
}

void parts_free(RecipeParts *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        free(parts->items[i].uses);
    free(parts->items);
}
