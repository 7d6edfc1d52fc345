#include "compute/codec/codec.h"

#include <string.h>

#define TRIALS(first, last, step) .first_trial = (first), .last_trial = (last), .trial_step = (step)
#define SIGNED(bits) .least = -(1 << ((bits)-1)), .most = (1 << ((bits)-1)) - 1
#define IQ4_LEVELS                                                                                           \
    .tabled = true, .table = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
#define FP4_LEVELS                                                                                           \
    .tabled = true, .table = {0, .5F, 1, 1.5F, 2, 3, 4, 6, -0.F, -.5F, -1, -1.5F, -2, -3, -4, -6}

/* clang-format off */
static const Codec CODECS[ENCODING_COUNT] = {
    [ENCODING_Q8_0] = {.run = 32},
    [ENCODING_Q5_1] = {.run = 32, .fields = {{8, 4, 16}, {4, 1, 1}}, .offset_at = 2, .most = 31, TRIALS(-1, 1, .5F)},
    [ENCODING_Q5_0] = {.run = 32, .fields = {{6, 4, 16}, {2, 1, 1}}, SIGNED(5), TRIALS(-1, 4, .5F)},
    [ENCODING_Q4_1] = {.run = 32, .fields = {{4, 4, 16}}, .offset_at = 2, .most = 15, TRIALS(-1, 1, .5F)},
    [ENCODING_Q4_0] = {.run = 32, .fields = {{2, 4, 16}}, SIGNED(4), TRIALS(-2, 3, 1 / 3.F)},
    [ENCODING_Q6_K] = {.run = 16, .fields = {{0, 4, 64}, {128, 2, 32}}, .scale_at = 208, SIGNED(6),
                       .scale_fields = {{192, 8, 16}}, .scale_levels = -128, TRIALS(0, 8, .5F)},
    [ENCODING_Q5_K] = {.run = 32, .fields = {{48, 4, 32}, {16, 1, 32}}, .offset_at = 2, .most = 31,
                       .scale_levels = 63, TRIALS(-1, 1, .5F)},
    [ENCODING_Q4_K] = {.run = 32, .fields = {{16, 4, 32}}, .offset_at = 2, .most = 15,
                       .scale_levels = 63, TRIALS(-1, 1, .5F)},
    [ENCODING_Q3_K] = {.run = 16, .fields = {{32, 2, 32}, {0, 1, 32}}, .scale_at = 108, SIGNED(3),
                       .scale_fields = {{96, 4, 8}, {104, 2, 4}}, .scale_levels = -32, TRIALS(-3, 4, .25F)},
    [ENCODING_Q2_K] = {.run = 16, .fields = {{16, 2, 32}}, .scale_at = 80, .offset_at = 82, .most = 3,
                       .scale_fields = {{0, 4, 16}}, .scale_levels = 15, TRIALS(-2, 0, .35F)},
    [ENCODING_IQ4_NL] = {.run = 32, .fields = {{2, 4, 16}}, IQ4_LEVELS, TRIALS(-1, 2, 8)},
    [ENCODING_IQ4_XS] = {.run = 32, .fields = {{8, 4, 16}}, IQ4_LEVELS,
                         .scale_fields = {{4, 4, 1}, {2, 2, 1}}, .scale_levels = -32, TRIALS(-1, 2, 8)},
    [ENCODING_INT8] = {.most = 127},
    [ENCODING_FP8_E4M3] = {.most = 448},
    [ENCODING_FP8_E5M2] = {.most = 57344},
    [ENCODING_MXFP8] = {.most = 448},
    [ENCODING_NVFP4] = {FP4_LEVELS, .high_first = true},
    [ENCODING_NVFP4_MODELOPT] = {FP4_LEVELS},
    [ENCODING_W4A4] = {.tabled = true, .table = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1}},
    [ENCODING_W4A8] = {.tabled = true},
    [ENCODING_NF4] = {.tabled = true, .high_first = true},
};
/* clang-format on */

static void sort_levels(Codec *codec)
{
    for (uint8_t code = 0; code < 16; code++) {
        int place = code;
        for (; place > 0 && codec->levels[place - 1] > codec->table[code]; place--) {
            codec->levels[place] = codec->levels[place - 1];
            codec->code_of_level[place] = codec->code_of_level[place - 1];
        }
        codec->levels[place] = codec->table[code];
        codec->code_of_level[place] = code;
    }
    codec->least = codec->levels[0];
    codec->most = codec->levels[15];
}

Codec codec_of(const Encoding *encoding, const float *codebook)
{
    Codec codec = CODECS[encoding->kind];
    codec.kind = encoding->kind;
    codec.codes = encoding->codes;
    codec.block_values = encoding->block_values;
    codec.block_bytes = encoding->block_bytes;
    if (codebook)
        memcpy(codec.table, codebook, sizeof codec.table);
    if (codec.tabled)
        sort_levels(&codec);
    return codec;
}
