/* An open input file with a checked header. Its content picks the reader, never its name. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "tensor/tensor.h"

#include <sys/stat.h>

#define LFS_POINTER_START "version https://git-lfs"

typedef enum {
    FORMAT_NONE,
    FORMAT_FOLDER,
    FORMAT_SAFETENSORS,
    FORMAT_TORCH,
    FORMAT_GGUF,
    FORMAT_SHARDS
} FileFormat;

typedef struct TensorFile {
    /* The open file. */
    const char *path;
    FileFormat format;
    int fd;
    struct stat status; /* when it was opened */
    uint64_t size;
    struct TensorFile *shards;
    size_t shard_count;
    const char *whole_model;          /* if it is named as one shard of several: the path of their index */
    const struct ModelFolder *folder; /* of a diffusers folder, whose weight files are its shards */
    const struct FolderComponent *component; /* of such a shard */
    struct TileCache *tiles;
    Arena arena;
    /* Only a lazy model has this, in place of a file. It serves tensor_read(). */
    bool (*compute)(const Tensor *tensor, uint64_t offset, void *data, size_t size, Error *error);

    /* Its header, which the format's reader fills in. */
    uint64_t header_size, trailer_size; /* of what describes the tensors */
    Tensor *tensors;                    /* sorted by name */
    size_t count;
    cJSON *metadata;             /* an object of strings */
    cJSON *shard_map;            /* until an index's shards are open: each tensor's name, with its shard's */
    struct Checksums *checksums; /* NULL unless it is an archive */
    bool nested;                 /* its names are keys from several levels of a pickle, joined */
    const struct Optimizer *optimizer; /* NULL unless it holds the state of one */
    const struct TypedKey *typed_keys; /* of GGUF: the metadata's values that are no strings */
    Lines warnings;

    /* Once a model has found its quantised weights, `tensors` has those decoded, and no scales. */
    Tensor *stored; /* the header's own list; NULL while that is `tensors` */
    size_t stored_count;
    bool (*decode)(const Tensor *tensor, uint64_t offset, void *data, size_t size, Error *error);
} TensorFile;

/* A copy whose tensors are as its header lists them. */
static inline TensorFile tensor_file_as_stored(const TensorFile *file)
{
    TensorFile copy = *file;
    copy.tensors = file->stored ? file->stored : file->tensors;
    copy.count = file->stored ? file->stored_count : file->count;
    return copy;
}

/* Reads the header only. A message starts with "PATH: ". After a failure there is nothing to close. A
 * folder's `path` is the one form of those that name it: "DIR" or "DIR@VARIANT". */
bool tensor_file_open(TensorFile *file, const char *path, Error *error);
void tensor_file_close(TensorFile *file);

/* Its shards, then itself, then NULL. */
const TensorFile *tensor_file_part(const TensorFile *file, size_t index);
uint64_t tensor_file_total_size(const TensorFile *file);

/* Whether the path is that of the file or folder itself, by whatever links. */
bool tensor_file_is_at(const TensorFile *file, const char *path);

const Tensor *tensor_file_find(const TensorFile *file, const char *name);

/* The index of the first tensor whose name is not before this one. */
size_t tensor_file_first_from(const TensorFile *file, const char *name);

bool tensor_file_read(const TensorFile *file, uint64_t offset, void *data, size_t size, Error *error);

/* Whole elements, by bytes from the tensor's start, wherever they are stored. */
bool tensor_read(const TensorFile *file, const Tensor *tensor, uint64_t offset, void *data, size_t size,
                 Error *error);

/* Whether reading a tensor would wait for the disk; and asking the disk for it, without waiting. */
bool tensor_file_is_cold(const TensorFile *file, const Tensor *tensor);
void tensor_file_prefetch(const TensorFile *file, const Tensor *tensor, uint64_t size);

/* The value of a tensor that has one element. */
bool tensor_file_read_number(const TensorFile *file, const Tensor *tensor, double *value, Error *error);

/* Fails if the file was written to since it was opened, as what was read may then be a mixture; or if it was
 * replaced, as the output would then not be of the file that it names, or would overwrite the new one. */
bool tensor_file_check_unchanged(const TensorFile *file, Error *error);

/* The same question, for reopening: any sign of a change counts. */
bool tensor_file_is_outdated(const TensorFile *file);
