#include "stream/source.h"

#include "compute/cpu.h"
#include "compute/element.h"

#include <string.h>

enum {
    SCALED_PIECE = 8192,
    SCALES_AT_ONCE = 256
};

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
        uint64_t offset = window_locate(source->window, first + done, &piece) * size;
        if (!tensor_read(source->origin, source->tensor, offset, (char *)out + done * size, piece * size,
                         error))
            return false;
    }
    return true;
}

/* For elements that follow each other, and are no more than a piece. */
static bool read_scaled_piece(const Source *source, uint64_t first, size_t count, float *out, Error *error)
{
    const Tensor *tensor = source->tensor, *scale = tensor->scale;
    double stored[SCALED_PIECE], scales[SCALES_AT_ONCE];
    uint64_t run = tensor->elements / scale->elements, lowest = first / run;
    size_t size = dtype_size(tensor->dtype), scale_size = dtype_size(scale->dtype);
    if (!tensor_read(source->origin, tensor, first * size, stored, count * size, error) ||
        !tensor_read(source->origin, scale, lowest * scale_size, scales,
                     ((first + count - 1) / run + 1 - lowest) * scale_size, error))
        return false;
    for (size_t done = 0, i = 0; done < count; i++) {
        Combine step = {LESSER(count - done, run - (first + done) % run), 1,
                        .in = {{(char *)stored + done * size, tensor->dtype}}, .out = {out + done, DTYPE_F32},
                        .weight = {load_double((View){scales, scale->dtype}, i)}};
        cpu_fastest_kernels()->combine(&step, 0, &(Tally){0});
        done += step.count;
    }
    return true;
}

static bool read_scaled(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    uint64_t run = source->tensor->elements / source->tensor->scale->elements;
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = LESSER(count - done, LESSER(SCALED_PIECE, run * (SCALES_AT_ONCE - 1)));
        uint64_t start = window_locate(source->window, first + done, &piece);
        if (!read_scaled_piece(source, start, piece, (float *)out + done, error))
            return false;
    }
    return true;
}

Source source_from_file(const TensorFile *file, const Tensor *tensor, Window window)
{
    if (tensor->scale)
        return (Source){read_scaled, DTYPE_F32, file, tensor, window, .reorder = NULL};
    return (Source){read_file, stream_unit(tensor->dtype), file, tensor, window, .reorder = NULL};
}

static bool read_multiplied(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    const Multipliers *by = source->origin;
    double stored[SCALED_PIECE];
    size_t size = dtype_size(source->tensor->dtype);
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = LESSER(count - done, SCALED_PIECE);
        if (!tensor_read(by->file, source->tensor, (first + done) * size, stored, piece * size, error))
            return false;
        for (size_t at = 0, run; at < piece; at += run) {
            uint64_t index = first + done + at;
            run = LESSER(piece - at, by->run - index % by->run);
            Combine step = {run, 1, .in = {{(char *)stored + at * size, source->tensor->dtype}},
                            .out = {(char *)out + (done + at) * dtype_size(source->dtype), source->dtype},
                            .weight = {by->values[index / by->run % by->count]}};
            cpu_fastest_kernels()->combine(&step, 0, &(Tally){0});
        }
    }
    return true;
}

Source source_multiplied(const Tensor *tensor, const Multipliers *multipliers)
{
    return (Source){.read = read_multiplied,
                    .dtype = tensor->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32,
                    .origin = multipliers,
                    .tensor = tensor};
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

/* Bytes go through a table, since quantised models have billions of them. */
static bool read_numbers(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    size_t size = dtype_size(source->tensor->dtype);
    char *raw = (char *)out + count * (sizeof(double) - size);
    if (!tensor_read(source->origin, source->tensor, first * size, raw, count * size, error))
        return false;
    double table[256];
    for (uint64_t bits = 0; size == 1 && bits < COUNT_OF(table); bits++)
        dtype_decode(source->tensor->dtype, bits, &table[bits]);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (unsigned char)raw[i * size];
        double value = size == 1 ? table[bits] : 0;
        if (size > 1)
            dtype_decode(source->tensor->dtype, *(uint64_t *)memcpy(&bits, raw + i * size, size), &value);
        memcpy((char *)out + i * sizeof value, &value, sizeof value);
    }
    return true;
}

Source source_of_numbers(const TensorFile *file, const Tensor *tensor)
{
    if (dtype_is_computed(tensor->dtype))
        return source_from_file(file, tensor, (Window){0});
    return (Source){.read = read_numbers, .dtype = DTYPE_F64, .origin = file, .tensor = tensor};
}

size_t source_stagger(const Source *source, uint64_t first, size_t slot)
{
    size_t distance =
        (slot - ((source->tensor ? source->tensor->offset : 0) + first * dtype_size(source->dtype))) % 4096;
    return distance > 0 && distance < SOURCE_STAGGER ? slot + SOURCE_STAGGER : slot;
}
