#include "format/tensor_file.h"

#include "base/file.h"
#include "format/safetensors.h"
#include "format/shards.h"
#include "format/sniff.h"
#include "format/strided.h"
#include "format/torch/torch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static bool read_header(TensorFile *file, bool is_shard, Error *error)
{
    char start[SNIFF_BYTES + 1] = {0};
    size_t length = LESSER(file->size, (uint64_t)SNIFF_BYTES);
    if (!tensor_file_read(file, 0, start, length, error))
        return false;
    if (!is_shard)
        shards_warn_of_part(file);
    if (torch_recognises(start))
        return torch_read_header(file, start, error);
    if (!is_shard && shards_recognise(file, start))
        return shards_read_index(file, error);
    const char *impostor = sniff_impostor(start, length);
    if (impostor)
        return fail(error, "%s: %s", file->path, impostor);
    return safetensors_read_header(file, error);
}

static bool open_file(TensorFile *file, const char *path, bool is_shard, Error *error)
{
    *file = (TensorFile){.format = FORMAT_SAFETENSORS};
    file->fd = file_open(path, &file->status, error);
    if (file->fd < 0)
        return false;
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_SEQUENTIAL); /* which halves the requests to a cold disk */
    file->size = (uint64_t)file->status.st_size;
    file->path = arena_printf(&file->arena, "%s", path);
    file->metadata = cJSON_CreateObject();
    if (file->path && file->metadata ? read_header(file, is_shard, error) : fail_memory(error))
        return true;
    tensor_file_close(file);
    return false;
}

bool tensor_file_open(TensorFile *file, const char *path, Error *error)
{
    return open_file(file, path, false, error);
}

bool tensor_file_open_shard(TensorFile *file, const char *path, Error *error)
{
    return open_file(file, path, true, error);
}

const TensorFile *tensor_file_part(const TensorFile *file, size_t index)
{
    return index < file->shard_count ? &file->shards[index] : index == file->shard_count ? file : NULL;
}

void tensor_file_close(TensorFile *file)
{
    TensorFile *part;
    for (size_t i = 0; (part = (TensorFile *)tensor_file_part(file, i)); i++) {
        close(part->fd);
        tile_cache_free(part->tiles);
        cJSON_Delete(part->metadata);
        lines_free(&part->warnings);
        arena_free(&part->arena);
    }
    *file = (TensorFile){.fd = -1};
}

uint64_t tensor_file_total_size(const TensorFile *file)
{
    uint64_t size = 0;
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++)
        size += part->size;
    return size;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

bool tensor_file_take_tensors(TensorFile *file, const Tensor *tensors, size_t count, Error *error)
{
    if (count > MAX_TENSORS)
        return fail(error, "%zu tensors, over the limit of 200,000", count);
    if (!(file->tensors = arena_alloc(&file->arena, count, sizeof *tensors)))
        return fail_memory(error);
    for (; file->count < count; file->count++) {
        file->tensors[file->count] = tensors[file->count];
        file->tensors[file->count].order = file->count;
    }
    qsort(file->tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return fail(error, "duplicate tensor name %.200s", file->tensors[i].name);
    return true;
}

const Tensor *tensor_file_find(const TensorFile *file, const char *name)
{
    return bsearch(&(Tensor){.name = name}, file->tensors, file->count, sizeof *file->tensors, compare_names);
}

size_t tensor_file_first_from(const TensorFile *file, const char *name)
{
    size_t low = 0, high = file->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(file->tensors[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool tensor_file_read(const TensorFile *file, uint64_t offset, void *data, size_t size, Error *error)
{
    return file_read_at(file->fd, file->path, offset, data, size, error);
}

static const TensorFile *holder_of(const TensorFile *file, const Tensor *tensor)
{
    return tensor->shard ? tensor->shard : file;
}

bool tensor_read(const TensorFile *file, const Tensor *tensor, uint64_t offset, void *data, size_t size,
                 Error *error)
{
    file = holder_of(file, tensor);
    if (!tensor->strides)
        return tensor_file_read(file, tensor->offset + offset, data, size, error);
    size_t element = dtype_size(tensor->dtype);
    return strided_read(file, tensor, offset / element, size / element, data, error);
}

bool tensor_file_is_cold(const TensorFile *file, const Tensor *tensor)
{
    char byte;
    return preadv2(holder_of(file, tensor)->fd, &(struct iovec){&byte, 1}, 1, (off_t)tensor->offset,
                   RWF_NOWAIT) < 0;
}

void tensor_file_prefetch(const TensorFile *file, const Tensor *tensor, uint64_t size)
{
    posix_fadvise(holder_of(file, tensor)->fd, (off_t)tensor->offset, (off_t)LESSER(size, tensor->bytes),
                  POSIX_FADV_WILLNEED);
}

bool tensor_file_read_number(const TensorFile *file, const Tensor *tensor, double *value, Error *error)
{
    uint64_t bits = 0;
    if (tensor->elements != 1)
        return fail(error, "the shape is %s, where one number belongs", tensor_shape_label(tensor).text);
    return tensor_read(file, tensor, 0, &bits, tensor->bytes, error) &&
           (dtype_decode(tensor->dtype, bits, value) ||
            fail(error, "%s cannot be read as a number", dtype_name(tensor->dtype)));
}

static bool has_changed(const struct stat *then, const struct stat *now)
{
    return now->st_size != then->st_size || now->st_mtim.tv_sec != then->st_mtim.tv_sec ||
           now->st_mtim.tv_nsec != then->st_mtim.tv_nsec;
}

/* Not by inode numbers, which FUSE and overlay file systems may change under an open file. */
bool tensor_file_check_unchanged(const TensorFile *file, Error *error)
{
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++) {
        struct stat now;
        if (stat(part->path, &now) == 0 && has_changed(&part->status, &now))
            return fail(error, "%s: changed or replaced while it was being read; is it still downloading?",
                        part->path);
        if (fstat(part->fd, &now) == 0 && has_changed(&part->status, &now))
            return fail(error, "%s: changed while it was being read, under another name", part->path);
    }
    return true;
}

bool tensor_file_is_outdated(const TensorFile *file)
{
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++) {
        struct stat now;
        Error ignored;
        if (stat(part->path, &now) == 0 &&
            (now.st_ino != part->status.st_ino ||
             memcmp(&now.st_ctim, &part->status.st_ctim, sizeof now.st_ctim) != 0 ||
             !tensor_file_check_unchanged(part, &ignored)))
            return true;
    }
    return false;
}
