/* GGUF's blocks. Each has an F16 scale, and perhaps an offset. In a block of 256 values, each run of 16 or 32
 * has small integers that multiply those. codec.c says where everything lies. */
#pragma once

#include "compute/codec/search.h"

#define LARGEST_HALF 65504.0F
#define EACH_BYTE UINT64_C(0x0101010101010101)

enum {
    Q8_VALUES = 32,
    Q8_BYTES = 34,
    Q8_BLOCKS = (int)CODEC_PIECE / Q8_VALUES,
    MAX_RUNS = CODEC_PIECE / 16
};

SIMD float half_at(const uint8_t *bytes)
{
    return float_of_half((uint16_t)(bytes[0] | bytes[1] << 8));
}

SIMD void put_half(uint8_t *bytes, uint16_t half)
{
    bytes[0] = (uint8_t)half;
    bytes[1] = (uint8_t)(half >> 8);
}

/* Where each bit of a byte is of another code, a multiplication spreads or gathers all eight. */
SIMD void move_single_bits(uint32_t count, uint32_t up, uint8_t *bytes, uint8_t *codes, bool packs)
{
    for (uint32_t i = 0; i < count / 8; i++, codes += 8) {
        uint64_t eight;
        memcpy(&eight, codes, 8);
        if (packs)
            bytes[i] = (uint8_t)((eight >> up & EACH_BYTE) * 0x0102040810204080U >> 56);
        else
            eight |= (((bytes[i] * EACH_BYTE & 0x8040201008040201U) + 0x7F * EACH_BYTE) >> 7 & EACH_BYTE)
                     << up;
        memcpy(codes, &eight, 8);
    }
}

/* Adds `count` fields of the block to the codes, as their bits from `up` on; or with `packs` the reverse. */
SIMD void move_fields(BitField field, uint32_t count, uint32_t up, uint8_t *block, uint8_t *codes, bool packs)
{
    uint64_t mask = ((1U << field.bits) - 1) * EACH_BYTE;
    uint8_t *bytes = block + field.offset;
    if (field.bits == 1 && field.run == 1) {
        move_single_bits(count, up, bytes, codes, packs);
        return;
    }
    for (const uint8_t *end = codes + count; field.bits && codes < end; bytes += field.run) {
        for (uint32_t shift = 0; shift < 8; shift += field.bits, codes += field.run) {
            uint8_t *to = packs ? bytes : codes, *from = packs ? codes : bytes;
            uint32_t right = packs ? up : shift, left = packs ? shift : up, i = 0;
            for (uint64_t source, target; i + 8 <= field.run; i += 8) {
                memcpy(&source, from + i, 8);
                memcpy(&target, to + i, 8);
                target |= (source >> right & mask) << left;
                memcpy(to + i, &target, 8);
            }
            for (; i < field.run; i++)
                to[i] = (uint8_t)(to[i] | ((uint64_t)from[i] >> right & mask) << left);
        }
    }
}

CODEC void unpack(const BitField fields[2], uint32_t count, const uint8_t *block, uint8_t *codes)
{
    memset(codes, 0, count);
    for (uint32_t k = 0; k < 2; k++)
        move_fields(fields[k], count, k * fields->bits, (uint8_t *)block, codes, false);
}

CODEC void pack(const BitField fields[2], uint32_t count, uint8_t *block, uint8_t *codes)
{
    for (uint32_t k = 0; k < 2; k++)
        move_fields(fields[k], count, k * fields->bits, block, codes, true);
}

/* The integers of a block's runs are those of the scales, and then those of the offsets. Q4_K and Q5_K have
 * sixteen of six bits in twelve bytes. */
SIMD bool has_six_bit_pairs(const Codec *codec)
{
    return codec->kind == ENCODING_Q4_K || codec->kind == ENCODING_Q5_K;
}

CODEC void unpack_integers(const Codec *codec, uint32_t runs, const uint8_t *block, uint8_t *integers)
{
    if (!has_six_bit_pairs(codec)) {
        unpack(codec->scale_fields, codec->offset_at ? 2 * runs : runs, block, integers);
        return;
    }
    for (uint32_t j = 0; j < 4; j++) {
        integers[j] = block[4 + j] & 63;
        integers[8 + j] = block[8 + j] & 63;
        integers[4 + j] = (uint8_t)((block[12 + j] & 15) | block[4 + j] >> 6 << 4);
        integers[12 + j] = (uint8_t)(block[12 + j] >> 4 | block[8 + j] >> 6 << 4);
    }
}

CODEC void pack_integers(const Codec *codec, uint32_t runs, uint8_t *block, uint8_t *integers)
{
    if (!has_six_bit_pairs(codec)) {
        pack(codec->scale_fields, codec->offset_at ? 2 * runs : runs, block, integers);
        return;
    }
    for (uint32_t j = 0; j < 4; j++) {
        block[4 + j] = (uint8_t)(integers[j] | integers[4 + j] >> 4 << 6);
        block[8 + j] = (uint8_t)(integers[8 + j] | integers[12 + j] >> 4 << 6);
        block[12 + j] = (uint8_t)((integers[4 + j] & 15) | integers[12 + j] << 4);
    }
}

/* Q6_K's integers are signed bytes. The other signed ones are stored above their least. */
SIMD float integer_value(const Codec *codec, uint8_t integer)
{
    return (float)(codec->kind == ENCODING_Q6_K ? (int8_t)integer : integer + MIN(codec->scale_levels, 0));
}

CODEC void read_scales(const Codec *codec, const uint8_t *block, float *scales, float *offsets)
{
    float scale = half_at(block + codec->scale_at), offset = half_at(block + codec->offset_at);
    if (!codec->scale_levels) {
        *scales = scale;
        *offsets = codec->offset_at ? -offset : 0;
        return;
    }
    uint32_t runs = codec->block_values / codec->run;
    uint8_t integers[2 * MAX_RUNS] = {0};
    unpack_integers(codec, runs, block, integers);
    for (uint32_t j = 0; j < runs; j++) {
        scales[j] = scale * integer_value(codec, integers[j]);
        offsets[j] = codec->offset_at ? offset * (float)integers[runs + j] : 0;
    }
}

CODEC void decode_block(const Codec *codec, const uint8_t *block, float *out)
{
    if (codec->kind == ENCODING_Q8_0) {
        float scale = half_at(block);
        UNROLLED
        for (size_t i = 0; i < Q8_VALUES; i += WIDTH)
            put_floats(out + i, with_one_nan(scale * floats_of_words(bytes_at(block + 2 + i))));
        return;
    }
    float scales[MAX_RUNS] = {0}, offsets[MAX_RUNS] = {0}, least = codec->least;
    uint8_t codes[CODEC_PIECE];
    read_scales(codec, block, scales, offsets);
    unpack(codec->fields, codec->block_values, block, codes);
    for (size_t i = 0, j = 0; i < codec->block_values; j++) {
        for (size_t end = i + codec->run; i < end; i += WIDTH) {
            Words code = bytes_at(codes + i);
            Floats level = codec->tabled ? looked_up(codec->table, code) : floats_of_words(code) + least;
            put_floats(out + i, with_one_nan(scales[j] * level - offsets[j]));
        }
    }
}

CODEC void decode_blocks(const Decode *step, size_t first, size_t count)
{
    const Codec *codec = &step->codec;
    const uint8_t *block = step->codes + first / codec->block_values * codec->block_bytes;
    for (size_t i = first; i < first + count; i += codec->block_values, block += codec->block_bytes)
        decode_block(codec, block, step->out + i);
}

/* The subnormal halves are so far apart that the nearest could cut off the largest values. */
SIMD Floats scale_as_half(Floats scale)
{
    Floats wanted = lesser(magnitudes(scale), all_of(LARGEST_HALF)), half = rounded_to_half(wanted);
    half += either(half < 0.998F * wanted, all_of(0x1p-24F), all_of(0));
    return either(scale < 0, -half, half);
}

/* Stores the F16 of which the factors are nearest to multiples, and replaces them by those multiples. The
 * largest becomes `levels` times it; if that is negative, the integers have both signs. */
CODEC void write_integers(const Codec *codec, uint32_t runs, float *factors, uint8_t *half, uint8_t *integers)
{
    float largest = 0, levels = (float)codec->scale_levels;
    for (uint32_t j = 0; j < runs; j++)
        largest =
            (levels < 0 ? fabsf(factors[j]) > fabsf(largest) : factors[j] > largest) ? factors[j] : largest;
    Floats unit = scale_as_half(all_of(largest / levels)), inverse = quotient(all_of(1), unit);
    put_half(half, half_of_float(first_of(unit)));
    for (size_t j = 0; j < runs; j += WIDTH) {
        Floats integer = nearest_whole(
            clamped(floats_at(factors + j) * inverse, MIN(levels, 0), levels < 0 ? -levels - 1 : levels));
        put_floats(factors + j, unit * integer);
        put_bytes(integers + j, integer - (codec->kind == ENCODING_Q6_K ? 0 : MIN(levels, 0)));
    }
}

/* Replaces the scales and offsets by those that the block can hold. */
CODEC void write_scales(const Codec *codec, uint8_t *block, float *scales, float *offsets)
{
    if (!codec->scale_levels) {
        *scales = first_of(scale_as_half(all_of(*scales)));
        put_half(block + codec->scale_at, half_of_float(*scales));
        if (codec->offset_at) {
            put_half(block + codec->offset_at, half_of_float(CLAMP(-*offsets, -LARGEST_HALF, LARGEST_HALF)));
            *offsets = -half_at(block + codec->offset_at);
        }
        return;
    }
    uint32_t runs = codec->block_values / codec->run;
    uint8_t integers[2 * MAX_RUNS] = {0};
    /* Each grid's middle stays where it is while its scale is rounded. */
    for (uint32_t j = 0; codec->offset_at && j < runs; j++)
        offsets[j] -= scales[j] * codec->most / 2;
    write_integers(codec, runs, scales, block + codec->scale_at, integers);
    for (uint32_t j = 0; codec->offset_at && j < runs; j++)
        offsets[j] += scales[j] * codec->most / 2;
    if (codec->offset_at)
        write_integers(codec, runs, offsets, block + codec->offset_at, integers + runs);
    pack_integers(codec, runs, block, integers);
}

CODEC void encode_block(const Encode *step, size_t first, const float *x, float *scales, float *offsets,
                        uint8_t *block)
{
    const Codec *codec = &step->codec;
    uint8_t codes[CODEC_PIECE];
    memset(block, 0, codec->block_bytes);
    write_scales(codec, block, scales, offsets);
    for (size_t i = 0, j = 0; i < codec->block_values; j++) {
        Floats inverse = quotient(all_of(1), all_of(scales[j]));
        for (size_t end = i + codec->run; i < end; i += WIDTH) {
            Floats level = (floats_at(x + i) + offsets[j]) * inverse, shift = dither(step, first + i);
            put_bytes(codes + i, codec->tabled
                                     ? floats_of_words(level_index(codec, level, shift))
                                     : clamped(level + shift, codec->least, codec->most) - codec->least);
        }
    }
    pack(codec->fields, codec->block_values, block, codes);
}

/* With so many levels a search gains little, so the largest magnitude becomes 127. */
CODEC void encode_q8_blocks(const Encode *step, size_t first, size_t count, NonFiniteCounts *found)
{
    float x[CODEC_PIECE], inverses[Q8_BLOCKS] = {0};
    uint16_t halves[Q8_BLOCKS];
    View scales = {halves, DTYPE_F16};
    size_t blocks = count / Q8_VALUES;
    for (size_t j = 0; j < blocks; j++)
        inverses[j] =
            take_values(step->in, first + j * Q8_VALUES, Q8_VALUES, LARGEST_HALF, x + j * Q8_VALUES, found);
    for (size_t j = 0; j < blocks; j += WIDTH) {
        Floats scale = scale_as_half(floats_apart(inverses + j, 1) / 127);
        put_values(scales, j, scale);
        put_floats(inverses + j, quotient(all_of(1), scale));
    }
    uint8_t *block = step->codes + first / Q8_VALUES * Q8_BYTES;
    for (size_t j = 0; j < blocks; j++, block += Q8_BYTES) {
        put_half(block, halves[j]);
        put_int8(step, first + j * Q8_VALUES, Q8_VALUES, x + j * Q8_VALUES, inverses[j], block + 2);
    }
}

/* Up to CODEC_PIECE values. */
CODEC void encode_blocks(const Encode *step, size_t first, size_t count, NonFiniteCounts *found)
{
    const Codec *codec = &step->codec;
    if (codec->kind == ENCODING_Q8_0) {
        encode_q8_blocks(step, first, count, found);
        return;
    }
    float x[CODEC_PIECE], scales[MAX_RUNS] = {0}, offsets[MAX_RUNS] = {0};
    take_values(step->in, first, count, LARGEST_HALF, x, found);
    for (size_t i = count; i < CODEC_PIECE; i++)
        x[i] = 0;
    for (size_t j = 0; j * codec->run < count; j += WIDTH) {
        Grid grid = search_runs(codec, x + j * codec->run);
        put_floats(scales + j, grid.scale);
        put_floats(offsets + j, grid.offset);
    }
    uint8_t *block = step->codes + first / codec->block_values * codec->block_bytes;
    for (size_t i = 0, j = 0; i < count; i += codec->block_values, j++, block += codec->block_bytes)
        encode_block(step, first + i, x + i, scales + j, offsets + j, block);
}
