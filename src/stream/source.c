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

static bool read_file(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    size_t size = dtype_size(source->dtype);
    return tensor_file_read(source->origin, source->start + first * size, out, count * size, error);
}

Source source_from_file(const TensorFile *file, const Tensor *tensor, uint64_t first)
{
    Dtype unit = stream_unit(tensor->dtype);
    return (Source){read_file, unit, file, tensor->offset + first * dtype_size(unit)};
}

static bool read_bytes(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    memcpy(out, (const char *)source->origin + first, count);
    return true;
}

Source source_from_bytes(const void *bytes)
{
    return (Source){read_bytes, DTYPE_U8, bytes, 0};
}
