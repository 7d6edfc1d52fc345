/* Hashes a file's header and a few samples of its data. */
#include "format/fingerprint.h"

#include "base/sha256.h"
#include "format/diffusers/diffusers.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLES = 32,
    SAMPLE_BYTES = 4096,
    SAMPLED_TENSORS = 4096,
    TENSOR_BYTES = 256
};

static bool fingerprint_part(const TensorFile *file, Fingerprint *fingerprint, Error *error)
{
    uint64_t data_size = file->size - file->header_size;
    size_t sample = MIN(data_size, (uint64_t)SAMPLE_BYTES);
    size_t sampled = file->header_size + SAMPLES * sample, size = sampled + file->trailer_size;
    unsigned char *bytes = malloc(size);
    if (!bytes)
        return fail_memory(error);

    bool ok =
        tensor_file_read(file, 0, bytes, file->header_size, error) &&
        tensor_file_read(file, file->size - file->trailer_size, bytes + sampled, file->trailer_size, error);
    for (size_t i = 0; ok && i < SAMPLES; i++) {
        uint64_t offset = file->header_size + (data_size - sample) * i / (SAMPLES - 1);
        ok = tensor_file_read(file, offset, bytes + file->header_size + i * sample, sample, error);
    }
    if (ok) {
        SHA256_CTX context;
        SHA256_Init(&context);
        SHA256_Update(&context, bytes, size);
        SHA256_Update(&context, fingerprint->text, strlen(fingerprint->text));
        sha256_finish(&context, fingerprint->text, sizeof fingerprint->text);
    }
    free(bytes);
    return ok;
}

/* What a folder's weight files do not say of themselves. */
static void fingerprint_folder(const TensorFile *file, Fingerprint *fingerprint)
{
    SHA256_CTX context;
    SHA256_Init(&context);
    for (size_t i = 0; i < file->shard_count; i++)
        SHA256_Update(&context, file->shards[i].component->name, strlen(file->shards[i].component->name) + 1);
    SHA256_Update(&context, (unsigned char[]){file->folder->predicts_v, file->folder->zero_snr}, 2);
    SHA256_Update(&context, fingerprint->text, strlen(fingerprint->text));
    sha256_finish(&context, fingerprint->text, sizeof fingerprint->text);
}

/* Strided tensors are slow to read, and an archive's directory has their checksums. */
bool fingerprint_sample(const TensorFile *file, Fingerprint *fingerprint, Error *error)
{
    size_t step = 1 + file->count / SAMPLED_TENSORS;
    if (file->count && tensor_file_is_cold(file, &file->tensors[file->count / 2]))
        for (size_t i = 0; i < file->count; i += step)
            tensor_file_prefetch(file, &file->tensors[i], TENSOR_BYTES);
    SHA256_CTX context;
    SHA256_Init(&context);
    for (size_t i = 0; i < file->count; i += step) {
        const Tensor *tensor = &file->tensors[i];
        char bytes[TENSOR_BYTES];
        size_t size = tensor->strides ? 0 : MIN(tensor->bytes, sizeof bytes);
        if (size && !tensor_read(file, tensor, 0, bytes, size, error))
            return false;
        SHA256_Update(&context, bytes, size);
    }
    sha256_finish(&context, fingerprint->sample, sizeof fingerprint->sample);
    return true;
}

bool fingerprint_file(const TensorFile *file, Fingerprint *fingerprint, Error *error)
{
    *fingerprint = (Fingerprint){0};
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++)
        if (part->folder)
            fingerprint_folder(part, fingerprint);
        else if (!fingerprint_part(part, fingerprint, error))
            return false;
    TensorFile stored = tensor_file_as_stored(file);
    return fingerprint_sample(&stored, fingerprint, error);
}
