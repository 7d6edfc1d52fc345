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
    return (Source){read_file, stream_unit(tensor->dtype), file, tensor->offset, window, tensor->dtype};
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

/* Bytes go through a table, since FP8 models have billions of them. */
static bool read_numbers(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    size_t size = dtype_size(source->stored);
    char *raw = (char *)out + count * (sizeof(double) - size);
    if (!tensor_file_read(source->origin, source->start + first * size, raw, count * size, error))
        return false;
    double table[256];
    for (uint64_t bits = 0; size == 1 && bits < COUNT_OF(table); bits++)
        dtype_decode(source->stored, bits, &table[bits]);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (unsigned char)raw[i * size];
        double value = size == 1 ? table[bits] : 0;
        if (size > 1)
            dtype_decode(source->stored, *(uint64_t *)memcpy(&bits, raw + i * size, size), &value);
        memcpy((char *)out + i * sizeof value, &value, sizeof value);
    }
    return true;
}

Source source_of_numbers(const TensorFile *file, const Tensor *tensor)
{
    if (dtype_is_computed(tensor->dtype))
        return source_from_file(file, tensor, (Window){0});
    return (Source){.read = read_numbers,
                    .dtype = DTYPE_F64,
                    .origin = file,
                    .start = tensor->offset,
                    .stored = tensor->dtype};
}

size_t source_stagger(const Source *source, uint64_t first, size_t slot)
{
    size_t distance = (slot - (source->start + first * dtype_size(source->dtype))) % 4096;
    return distance > 0 && distance < SOURCE_STAGGER ? slot + SOURCE_STAGGER : slot;
}
