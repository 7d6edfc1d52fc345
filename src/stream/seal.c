#include "stream/seal.h"

#include "base/text.h"
#include "format/metadata.h"

#include <string.h>

#define PENDING_SHORT "????????"
#define PENDING                                                                                              \
    PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT        \
        PENDING_SHORT

enum {
    STEP_BYTES = 4 << 20
};

bool seal_request(Sink *sink, bool modelspec)
{
    sink->is_lora = true;
    if (format_of_output(sink->path) != FORMAT_SAFETENSORS)
        return true;
    sink->sealed = true;
    return metadata_set(sink->essential, DATA_HASH_KEY, PENDING) &&
           metadata_set(sink->essential, LEGACY_HASH_KEY, PENDING_SHORT) &&
           (!modelspec || metadata_set(sink->metadata, MODELSPEC_HASH_KEY, "0x" PENDING));
}

bool seal_open(Seal *seal, Sink *sink, Error *error)
{
    *seal = (Seal){.sink = sink->sealed ? sink : NULL, .busy = PTHREAD_MUTEX_INITIALIZER};
    return !seal->sink ||
           hasher_open(&seal->hasher, sink->output.fd, sink->path, sink->layout.header_size, error);
}

bool seal_follow(Seal *seal, const _Atomic uint64_t *frontier, const _Atomic bool *cancel, Error *error)
{
    if (!seal->sink || pthread_mutex_trylock(&seal->busy) != 0)
        return true;
    bool ok = true;
    for (uint64_t end; ok && !*cancel && (end = *frontier) > seal->hasher.position;)
        ok = hasher_advance(&seal->hasher, LESSER(end, seal->hasher.position + STEP_BYTES), error);
    pthread_mutex_unlock(&seal->busy);
    return ok;
}

/* A key that the user dropped or set is left alone. */
static void fill_in(cJSON *metadata, const char *key, const char *pending, const Hash *hash)
{
    char *value = cJSON_GetStringValue(json_get(metadata, key));
    if (value && strcmp(value, pending) == 0)
        stpcpy(strchr(value, '?'), hash->text);
}

bool seal_finish(Seal *seal, Arena *arena, Error *error)
{
    Sink *sink = seal->sink;
    if (!sink)
        return true;
    Hash data, legacy;
    hasher_finish(&seal->hasher, &data);
    if (!hash_legacy(sink->output.fd, sink->path, sink->tensors, sink->count, sink->metadata, &legacy, error))
        return false;
    fill_in(sink->metadata, DATA_HASH_KEY, PENDING, &data);
    fill_in(sink->metadata, LEGACY_HASH_KEY, PENDING_SHORT, &legacy);
    fill_in(sink->metadata, MODELSPEC_HASH_KEY, "0x" PENDING, &data);
    return safetensors_lay_out(sink->tensors, sink->count, sink->metadata, arena, &sink->layout, error) &&
           output_write(&sink->output, 0, sink->layout.header, sink->layout.header_size, error);
}

void seal_close(Seal *seal)
{
    hasher_close(&seal->hasher);
}
