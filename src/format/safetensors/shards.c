/* The index of a model in several files: {"weight_map": {TENSOR: FILE, ...}}. tensor_file.c opens the files
 * that it names. */
#include "format/safetensors/safetensors.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define MAP_KEY "weight_map"
#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

enum {
    MAX_INDEX_VALUES = 2 * MAX_TENSORS
};

bool shards_recognise(const TensorFile *file, const char *start)
{
    bool binary =
        strlen(start) < MIN(file->size, SAFETENSORS_LENGTH_BYTES) && !starts_with(start, "\xFF\xFE");
    return !binary &&
           (strstr(start, "\"" MAP_KEY "\"") || ends_with_any_case(file->path, SHARD_INDEX_ENDING));
}

bool shards_read_index(TensorFile *file, Error *error)
{
    char *text = file_read_text(file->path, SAFETENSORS_MAX_HEADER, error);
    if (!text)
        return false;
    cJSON *index = json_parse(text, MAX_INDEX_VALUES, error);
    cJSON *map = (cJSON *)json_get(index, MAP_KEY);
    bool ok = index && ((cJSON_IsObject(map) && map->child) ||
                        fail(error, "JSON text, but no index of shards: it has no \"" MAP_KEY "\""));
    if (ok)
        file->shard_map = cJSON_DetachItemViaPointer(index, map);
    cJSON_Delete(index);
    free(text);
    return ok || fail_within(error, "%s", file->path);
}

/* A variant's shards are NAME.fp16-00001-of-00002.EXT, whose index is NAME.EXT.index.fp16.json. */
const char *shards_index_path(const char *path, Arena *arena)
{
    const char *name = path_name(path), *extension = path_extension(name), *numbers = name;
    while (*numbers && fnmatch("-" NUMBER "-of-" NUMBER ".*", numbers, 0) != 0)
        numbers++;
    if (!*numbers || strstr(numbers, "-of-00001."))
        return NULL;
    int stem = (int)(numbers - path);
    const char *variant = memrchr(name, '.', (size_t)(numbers - name)), *older = strchr(numbers, '.');
    const char *usual = arena_printf(arena, "%.*s%s%.*s" SHARD_INDEX_ENDING, stem, path, extension,
                                     (int)(extension - older), older);
    const char *other = variant ? arena_printf(arena, "%.*s%s.index%.*s.json", (int)(variant - path), path,
                                               extension, (int)(numbers - variant), variant)
                                : usual;
    return path_exists(other) ? other : usual;
}
