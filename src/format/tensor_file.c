#include "format/tensor_file.h"

#include "base/file.h"
#include "format/safetensors.h"
#include "format/sniff.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static bool read_header(TensorFile *file, Error *error)
{
    char start[SNIFF_BYTES + 1] = {0};
    size_t length = LESSER(file->size, (uint64_t)SNIFF_BYTES);
    if (!tensor_file_read(file, 0, start, length, error))
        return false;
    const char *impostor = sniff_impostor(start, length);
    if (impostor)
        return fail(error, "%s: %s", file->path, impostor);
    return safetensors_read_header(file, error);
}

bool tensor_file_open(TensorFile *file, const char *path, Error *error)
{
    *file = (TensorFile){0};
    file->fd = file_open(path, &file->status, error);
    if (file->fd < 0)
        return false;
    file->size = (uint64_t)file->status.st_size;
    file->path = arena_printf(&file->arena, "%s", path);
    file->metadata = cJSON_CreateObject();
    if (file->path && file->metadata ? read_header(file, error) : fail_memory(error))
        return true;
    tensor_file_close(file);
    return false;
}

void tensor_file_close(TensorFile *file)
{
    close(file->fd);
    cJSON_Delete(file->metadata);
    lines_free(&file->warnings);
    arena_free(&file->arena);
    *file = (TensorFile){.fd = -1};
}

static int compare_with_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const Tensor *)tensor)->name);
}

const Tensor *tensor_file_find(const TensorFile *file, const char *name)
{
    return bsearch(name, file->tensors, file->count, sizeof *file->tensors, compare_with_name);
}

bool tensor_file_read(const TensorFile *file, uint64_t offset, void *data, size_t size, Error *error)
{
    return file_read_at(file->fd, file->path, offset, data, size, error);
}

bool tensor_file_is_cold(const TensorFile *file, const Tensor *tensor)
{
    char byte;
    return preadv2(file->fd, &(struct iovec){&byte, 1}, 1, (off_t)tensor->offset, RWF_NOWAIT) < 0;
}

void tensor_file_prefetch(const TensorFile *file, const Tensor *tensor)
{
    posix_fadvise(file->fd, (off_t)tensor->offset, (off_t)tensor->bytes, POSIX_FADV_WILLNEED);
}

bool tensor_file_read_number(const TensorFile *file, const Tensor *tensor, double *value, Error *error)
{
    uint64_t bits = 0;
    if (tensor->elements != 1)
        return fail(error, "the shape is %s, where one number belongs", tensor_shape_label(tensor).text);
    return tensor_file_read(file, tensor->offset, &bits, tensor->bytes, error) &&
           (dtype_decode(tensor->dtype, bits, value) ||
            fail(error, "%s cannot be read as a number", dtype_name(tensor->dtype)));
}

bool tensor_file_check_unchanged(const TensorFile *file, Error *error)
{
    struct stat now;
    if (fstat(file->fd, &now) != 0)
        return fail_errno(error, "%s", file->path);
    if (now.st_size != file->status.st_size || now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec)
        return fail(error, "%s: changed while it was being read; is it still downloading?", file->path);
    return true;
}

bool tensor_file_is_outdated(const TensorFile *file)
{
    struct stat now;
    Error ignored;
    return stat(file->path, &now) == 0 &&
           (now.st_ino != file->status.st_ino ||
            memcmp(&now.st_ctim, &file->status.st_ctim, sizeof now.st_ctim) != 0 ||
            !tensor_file_check_unchanged(file, &ignored));
}
