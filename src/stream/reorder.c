#include "stream/reorder.h"

#include <stdlib.h>
#include <string.h>

static uint64_t origin_of(const Reorder *reorder, uint64_t place)
{
    uint64_t section = place / reorder->units;
    return section * reorder->units + reorder->orders[section][place % reorder->units];
}

/* Along the first axis, each run of units that stay together is one read. */
static bool read_rows(const Source *plain, const Reorder *reorder, uint64_t first, size_t count, char *out,
                      Error *error)
{
    for (size_t piece; count; first += piece, count -= piece, out += piece * dtype_size(plain->dtype)) {
        uint64_t place = first / reorder->inner, origin = origin_of(reorder, place);
        piece = reorder->inner - first % reorder->inner;
        for (uint64_t next = 1; piece < count && origin_of(reorder, place + next) == origin + next; next++)
            piece += reorder->inner;
        piece = LESSER(piece, count);
        if (!plain->read(plain, origin * reorder->inner + first % reorder->inner, piece, out, error))
            return false;
    }
    return true;
}

static ALWAYS_INLINE void shuffle_row(const Reorder *reorder, size_t unit_bytes, const char *row, char *out)
{
    for (uint64_t section = 0; section < reorder->sections; section++, row += reorder->units * unit_bytes)
        for (uint64_t place = 0; place < reorder->units; place++)
            out = mempcpy(out, row + reorder->orders[section][place] * unit_bytes, unit_bytes);
}

/* Along a later one, whole rows are read and then shuffled. */
static bool read_columns(const Source *plain, const Reorder *reorder, uint64_t first, size_t count, char *out,
                         Error *error)
{
    size_t size = dtype_size(plain->dtype), length = reorder->sections * reorder->units * reorder->inner;
    char *row = malloc(2 * length * size);
    bool ok = row || fail_memory(error);
    for (size_t piece; ok && count; first += piece, count -= piece) {
        piece = LESSER(count, length - first % length);
        if (!(ok = plain->read(plain, first - first % length, length, row, error)))
            break;
        if (reorder->inner * size == sizeof(uint16_t))
            shuffle_row(reorder, sizeof(uint16_t), row, row + length * size);
        else
            shuffle_row(reorder, reorder->inner * size, row, row + length * size);
        out = mempcpy(out, row + (length + first % length) * size, piece * size);
    }
    free(row);
    return ok;
}

static bool read_reordered(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    const Reorder *reorder = source->reorder;
    Source plain = source_from_file(source->origin, source->tensor, (Window){0});
    bool rows = reorder->sections * reorder->units * reorder->inner == source->tensor->elements;
    return (rows ? read_rows : read_columns)(&plain, reorder, first, count, out, error);
}

Source source_reordered(const TensorFile *file, const Tensor *tensor, const Reorder *reorder)
{
    Source source = source_from_file(file, tensor, (Window){0});
    source.read = read_reordered;
    source.reorder = reorder;
    return source;
}
