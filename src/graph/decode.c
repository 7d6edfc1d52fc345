#include "graph/decode.h"

#include "compute/codec/codec.h"
#include "compute/cpu.h"
#include "compute/element.h"

#include <stdlib.h>
#include <string.h>

enum {
    READ_VALUES = 1 << 16, /* at once; a multiple of every block and rotated group */
    READ_BYTES = 16 << 10,
    TILE_BYTES = 512
};

typedef struct {
    Node node;
    const TensorFile *file;
    Packing packing;
} DecodedNode;

/* A scale's byte is E4M3 or a power of two, whichever dtype it is stored as, or else an index. */
static float byte_value(const Packing *packing, uint8_t byte)
{
    if (packing->encoding->scales == DTYPE_F8_E8M0)
        return byte == 255 ? NAN : float_of_bits(byte ? (uint32_t)byte << 23 : 1U << 22);
    return packing->nested_run ? (float)byte : float_of_fp8(DTYPE_F8_E4M3, byte);
}

static bool read_floats(const DecodedNode *own, PackedPart part, uint64_t first, size_t count, float *out,
                        Error *error)
{
    const Tensor *tensor = own->packing.parts[part];
    double stored[READ_BYTES / sizeof(double)];
    size_t size = dtype_size(tensor->dtype);
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = MIN(count - done, READ_BYTES / size);
        if (!tensor_read(own->file, tensor, (first + done) * size, stored, piece * size, error))
            return false;
        bool plain = dtype_is_computable(tensor->dtype);
        for (size_t i = 0; i < piece; i++)
            out[done + i] = plain ? load_rounded((View){stored, tensor->dtype}, i)
                                  : byte_value(&own->packing, ((const uint8_t *)stored)[i]);
    }
    return true;
}

/* A row's scales are spread over the tiles of its 128 rows, so those are read once for all the rows. */
static bool read_tiled(const DecodedNode *own, uint64_t first, size_t count, float *out, Error *error)
{
    const Packing *packing = &own->packing;
    uint64_t width = packing->columns / packing->scale_run, end = first + count;
    uint8_t tiles[READ_BYTES];
    for (uint64_t row = first / width, next; row * width < end; row = next) {
        next = MIN(row - row % SCALE_TILE_ROWS + SCALE_TILE_ROWS, (end - 1) / width + 1);
        for (uint64_t left = 0, right; left < width; left = right) {
            right = MIN(width, left + READ_BYTES / SCALE_TILE_ROWS);
            uint64_t start = tiled_scale_index(row - row % SCALE_TILE_ROWS, left, width);
            if (!tensor_read(own->file, packing->parts[PACKED_SCALES], start, tiles,
                             (right - left + 3) / 4 * TILE_BYTES, error))
                return false;
            for (uint64_t r = row; r < next; r++)
                for (uint64_t i = MAX(r * width + left, first); i < MIN(r * width + right, end); i++)
                    out[i - first] =
                        byte_value(packing, tiles[tiled_scale_index(r, i - r * width, width) - start]);
        }
    }
    return true;
}

/* Multiplies each of the scales from `first` on by the outer one of its run of them. */
static bool apply_outer_scales(const DecodedNode *own, uint64_t run, uint64_t first, size_t count,
                               float *scales, Error *error)
{
    for (size_t i = 0; i < count;) {
        float outer;
        if (!read_floats(own, PACKED_OUTER_SCALES, (first + i) / run, 1, &outer, error))
            return false;
        for (size_t end = i + MIN(count - i, run - (first + i) % run); i < end; i++)
            scales[i] *= outer;
    }
    return true;
}

static bool unnest_scales(const DecodedNode *own, uint64_t first, size_t count, float *scales, Error *error)
{
    float codebook[256];
    if (!read_floats(own, PACKED_SCALE_CODEBOOK, 0, COUNT_OF(codebook), codebook, error))
        return false;
    for (size_t i = 0; i < count; i++)
        scales[i] = codebook[(uint8_t)scales[i]];
    if (!apply_outer_scales(own, own->packing.nested_run, first, count, scales, error))
        return false;
    for (size_t i = 0; i < count; i++)
        scales[i] += own->packing.nested_offset;
    return true;
}

/* As the kernel takes them: plain floats in the values' order. W4A8's row scales follow its others. */
static bool read_scales(const DecodedNode *own, uint64_t first, size_t count, float *scales, Error *error)
{
    const Packing *packing = &own->packing;
    EncodingKind kind = packing->encoding->kind;
    if (!(packing->encoding->tiled ? read_tiled(own, first, count, scales, error)
                                   : read_floats(own, PACKED_SCALES, first, count, scales, error)))
        return false;
    if (kind == ENCODING_W4A8) {
        for (size_t i = 0; i < count; i++)
            scales[count + i] = 1;
        return apply_outer_scales(own, packing->columns / packing->scale_run, first, count, scales + count,
                                  error);
    }
    if (packing->nested_run)
        return unnest_scales(own, first, count, scales, error);
    return !ENCODING_IS_NVFP4(kind) || apply_outer_scales(own, UINT64_MAX, first, count, scales, error);
}

/* Of the codes and scales of any range of that many values. */
static size_t packed_bytes(const Packing *packing, size_t count)
{
    size_t codes = buffer_aligned(encoding_bytes(packing->encoding, count));
    size_t copies = packing->encoding->kind == ENCODING_W4A8 ? 2 : 1;
    return ENCODING_IS_GGUF(packing->encoding->kind)
               ? codes
               : codes + copies * (count / packing->scale_run + 2) * sizeof(float);
}

/* Returns the bytes that it has filled, or 0 on failure. */
static size_t fetch(const DecodedNode *own, uint64_t first, size_t count, char *host, const char *device,
                    Decode *step, Error *error)
{
    const Packing *packing = &own->packing;
    const Encoding *encoding = packing->encoding;
    size_t size = encoding_bytes(encoding, count);
    float codebook[16];
    bool has_codebook = encoding->kind == ENCODING_NF4 || encoding->kind == ENCODING_W4A8;
    if ((has_codebook && !read_floats(own, PACKED_CODEBOOK, 0, COUNT_OF(codebook), codebook, error)) ||
        !tensor_read(own->file, packing->parts[PACKED_CODES], encoding_bytes(encoding, first), host, size,
                     error))
        return 0;
    *step = (Decode){count, codec_of(encoding, has_codebook ? codebook : NULL), (const uint8_t *)device,
                     .rotation = packing->rotation};
    if (ENCODING_IS_GGUF(encoding->kind))
        return size;
    step->run = packing->scale_run;
    step->phase = first % step->run;
    size_t scales = (step->phase + count - 1) / step->run + 1;
    size = buffer_aligned(size);
    step->scales = (const float *)(const void *)(device + size);
    step->row_scales = encoding->kind == ENCODING_W4A8 ? step->scales + scales : NULL;
    if (!read_scales(own, first / step->run, scales, (float *)(void *)(host + size), error))
        return 0;
    return size + (step->row_scales ? 2 : 1) * scales * sizeof(float);
}

static bool is_whole_groups(const Node *node, uint64_t first, size_t count)
{
    return first % node->row == 0 && (count % node->row == 0 || first + count == node->count);
}

static bool read_packed(const Node *node, uint64_t first, size_t count, char *host, const char *device,
                        Decode *step, size_t *size, Error *error)
{
    return !node->spare || !count || !is_whole_groups(node, first, count) ||
           (*size = fetch((const DecodedNode *)node, first, count, host, device, step, error));
}

static bool apply_column_scales(const DecodedNode *own, uint64_t first, size_t count, float *out,
                                Error *error)
{
    float scales[READ_BYTES / sizeof(float)];
    for (size_t done = 0, piece; done < count; done += piece) {
        uint64_t column = (first + done) % own->packing.columns;
        piece = MIN(MIN(count - done, own->packing.columns - column), COUNT_OF(scales));
        if (!read_floats(own, PACKED_COLUMN_SCALES, column, piece, scales, error))
            return false;
        for (size_t i = 0; i < piece; i++)
            out[done + i] *= scales[i];
    }
    return true;
}

/* A group that is wanted only in part is decoded aside. */
static bool read_decoded(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const DecodedNode *own = (const DecodedNode *)node;
    char *packed = malloc(packed_bytes(&own->packing, CLAMP(count, node->row, READ_VALUES)));
    float aside[MAX_ROTATION];
    bool ok = packed || fail_memory(error);
    for (size_t done = 0, piece; ok && done < count; done += piece) {
        size_t skipped = (first + done) % node->row, left = count - done;
        bool partial = skipped || left < node->row;
        uint64_t start = first + done - skipped;
        size_t decoded =
            partial ? MIN(node->row, node->count - start) : MIN(left - left % node->row, READ_VALUES);
        Decode step;
        piece = MIN(left, decoded - skipped);
        if (!(ok = fetch(own, start, decoded, packed, packed, &step, error)))
            break;
        step.out = partial ? aside : (float *)out + done;
        cpu_fastest_kernels()->decode(&step);
        if (partial)
            memcpy((float *)out + done, aside + skipped, piece * sizeof(float));
    }
    free(packed);
    return ok &&
           (!own->packing.parts[PACKED_COLUMN_SCALES] || apply_column_scales(own, first, count, out, error));
}

static const NodeType decoded_type = {.read = read_decoded, .read_packed = read_packed};

const Node *node_decoded(Arena *arena, const TensorFile *file, const Packing *packing)
{
    const Encoding *encoding = packing->encoding;
    bool gguf = ENCODING_IS_GGUF(encoding->kind);
    /* A scale for fewer than four values would not fit the spare memory. */
    bool on_device = !packing->parts[PACKED_COLUMN_SCALES] && (gguf || packing->scale_run >= sizeof(float));
    DecodedNode own = {
        {.type = &decoded_type,
         .count = packing->rows * packing->columns,
         .row = packing_granule(packing),
         .nanoseconds = gguf || packing->rotation ? 0.3 : 0.15,
         .spare = on_device ? (uint32_t)encoding_bytes(encoding, CODEC_PIECE) / (CODEC_PIECE + 1) + 2 : 0,
         .dtype = DTYPE_F32},
        file,
        *packing};
    DecodedNode *kept = arena_copy(arena, &own, sizeof own);
    kept->node.quantised = &kept->packing;
    return &kept->node;
}

const TensorFile *node_decoded_file(const Node *node)
{
    return node->type == &decoded_type ? ((const DecodedNode *)node)->file : NULL;
}

const Packing *node_decoded_packing(const Node *node)
{
    return node->type == &decoded_type ? &((const DecodedNode *)node)->packing : NULL;
}
