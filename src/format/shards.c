#include "format/shards.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "format/safetensors.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define MAP_KEY "weight_map"
#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

enum {
    MAX_SHARDS = 256,
    MAX_INDEX_VALUES = 2 * MAX_TENSORS
};

bool shards_recognise(const TensorFile *file, const char *start)
{
    bool binary =
        strlen(start) < LESSER(file->size, SAFETENSORS_LENGTH_BYTES) && !starts_with(start, "\xFF\xFE");
    return !binary &&
           (strstr(start, "\"" MAP_KEY "\"") || ends_with_any_case(file->path, SHARD_INDEX_ENDING));
}

/* Together the shards get the limits of one file. */
static bool check_totals(const TensorFile *file, Error *error)
{
    uint64_t tensors = 0, bytes = 0;
    for (size_t i = 0; i < file->shard_count; i++) {
        tensors += file->shards[i].count;
        bytes += file->shards[i].header_size + file->shards[i].trailer_size;
    }
    return (tensors <= MAX_TENSORS && bytes <= SAFETENSORS_MAX_HEADER) ||
           fail(error, "its shards are over the limit of 200,000 tensors, or of 32 MiB of headers");
}

static const TensorFile *open_shard(TensorFile *file, const char *name, Error *error)
{
    for (size_t i = file->shard_count; i-- > 0;)
        if (strcmp(path_name(file->shards[i].path), name) == 0)
            return &file->shards[i];
    const char *path =
        arena_printf(&file->arena, "%.*s%s", (int)(path_name(file->path) - file->path), file->path, name);
    TensorFile *shard = &file->shards[file->shard_count];
    bool ok = (path || fail_memory(error)) &&
              (!strchr(name, '/') || fail(error, "the shard %.200s is not in its folder", name)) &&
              (file->shard_count < MAX_SHARDS || fail(error, "over the limit of %d shards", MAX_SHARDS)) &&
              tensor_file_open_shard(shard, path, error);
    file->shard_count += ok;
    return ok && check_totals(file, error) ? shard : NULL;
}

static bool open_shards(TensorFile *file, const cJSON *map, Error *error)
{
    if (!cJSON_IsObject(map) || !map->child)
        return fail(error, "JSON text, but no index of shards: it has no \"" MAP_KEY "\"");
    if (!(file->shards = arena_alloc(&file->arena, MAX_SHARDS, sizeof *file->shards)))
        return fail_memory(error);
    for (const cJSON *item = map->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return fail(error, "damaged: it names no file for %.200s", item->string);
        const TensorFile *shard = open_shard(file, item->valuestring, error);
        if (!shard)
            return false;
        if (!tensor_file_find(shard, item->string))
            return fail(error, "%s lacks %.200s; are the shards of one version?", shard->path, item->string);
    }
    return true;
}

/* Loaders take every tensor of a shard, whether or not the index lists it. */
static bool join_shards(TensorFile *file, Error *error)
{
    size_t count = 0;
    for (size_t i = 0; i < file->shard_count; i++)
        count += file->shards[i].count;
    Tensor *tensors = calloc(count + 1, sizeof *tensors), *next = tensors;
    cJSON_Delete(file->metadata);
    file->metadata = cJSON_Duplicate(file->shards[0].metadata, true);
    bool ok = tensors && file->metadata;
    for (size_t i = file->shard_count; ok && i-- > 0;) {
        const TensorFile *shard = &file->shards[i];
        for (size_t k = 0; k < shard->count; k++) {
            *next = shard->tensors[k];
            next++->shard = shard;
        }

        lines_extend(&file->warnings, &shard->warnings);
    }
    ok = ok ? tensor_file_take_tensors(file, tensors, count, error) : fail_memory(error);
    free(tensors);
    return ok;
}

bool shards_read_index(TensorFile *file, Error *error)
{
    file->format = FORMAT_SHARDS;
    char *text = file_read_text(file->path, SAFETENSORS_MAX_HEADER, error);
    if (!text)
        return false;
    cJSON *index = json_parse(text, MAX_INDEX_VALUES, error);
    bool ok = index && open_shards(file, json_get(index, MAP_KEY), error) && join_shards(file, error);
    cJSON_Delete(index);
    free(text);
    return ok || fail_within(error, "%s", file->path);
}

void shards_warn_of_part(TensorFile *file)
{
    const char *name = path_name(file->path), *extension = path_extension(name);
    if (fnmatch("*-" NUMBER "-of-" NUMBER ".*", name, 0) == 0 && !strstr(name, "-of-00001."))
        lines_add(&file->warnings,
                  "%s is one shard of several; %.*s%s" SHARD_INDEX_ENDING " stands for the whole model",
                  file->path, (int)((size_t)(extension - name) - strlen("-00001-of-00002")), name, extension);
}
