#include "stream/source.h"

#include <string.h>

Dtype stream_unit(Dtype dtype)
{
    return dtype_is_computed(dtype) ? dtype : DTYPE_U8;
}

uint64_t stream_length(const Tensor *tensor)
{
    return dtype_is_computed(tensor->dtype) ? tensor->elements : tensor->bytes;
}

uint64_t window_locate(Window window, uint64_t index, size_t *count)
{
    if (!window.run)
        return window.first + index;
    *count = LESSER(*count, window.run - index % window.run);
    return window.first + index / window.run * window.stride + index % window.run;
}

static bool read_file(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    size_t size = dtype_size(source->dtype);
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = count - done;
        uint64_t offset = source->start + window_locate(source->window, first + done, &piece) * size;
        if (!tensor_file_read(source->origin, offset, (char *)out + done * size, piece * size, error))
            return false;
    }
    return true;
}

Source source_from_file(const TensorFile *file, const Tensor *tensor, Window window)
{
    return (Source){read_file, stream_unit(tensor->dtype), file, tensor->offset, window};
}

static bool read_memory(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    size_t size = dtype_size(source->dtype);
    if (source->origin)
        memcpy(out, (const char *)source->origin + first * size, count * size);
    else
        memset(out, 0, count * size);
    return true;
}

Source source_from_memory(const void *elements, Dtype dtype)
{
    return (Source){.read = read_memory, .dtype = dtype, .origin = elements};
}

Source source_of_zeros(Dtype dtype)
{
    return source_from_memory(NULL, dtype);
}
