/* An open input file with a checked header. Its content picks the reader, never its name. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "format/tensor.h"

#include <sys/stat.h>

typedef struct {
    const char *path;
    int fd;
    struct stat status; /* when it was opened */
    uint64_t size, header_size;
    Tensor *tensors; /* sorted by name */
    size_t count;
    cJSON *metadata; /* an object of strings */
    Lines warnings;
    Arena arena;
} TensorFile;

/* Reads the header only. A message starts with "PATH: ". After a failure there is nothing to close. */
bool tensor_file_open(TensorFile *file, const char *path, Error *error);
void tensor_file_close(TensorFile *file);

const Tensor *tensor_file_find(const TensorFile *file, const char *name);
bool tensor_file_read(const TensorFile *file, uint64_t offset, void *data, size_t size, Error *error);

/* Whether reading a tensor would wait for the disk; and asking the disk for it, without waiting. */
bool tensor_file_is_cold(const TensorFile *file, const Tensor *tensor);
void tensor_file_prefetch(const TensorFile *file, const Tensor *tensor);

/* The value of a tensor that has one element. */
bool tensor_file_read_number(const TensorFile *file, const Tensor *tensor, double *value, Error *error);

/* Fails if the file was written to since it was opened, as what was read may then be a mixture. */
bool tensor_file_check_unchanged(const TensorFile *file, Error *error);

/* Whether that is so, or another file has its path by now. */
bool tensor_file_is_outdated(const TensorFile *file);
