/* The quantised encodings: their values beside the formats' own formulas, and their way through the graph. */
#include "base/random.h"
#include "compute/codec/codec.h"
#include "compute/cpu.h"
#include "compute/element.h"
#include "compute/self_test.h"
#include "graph/decode.h"
#include "graph/encode.h"
#include "graph/leaves.h"
#include "graph/linear.h"
#include "graph/write.h"

#include <stdlib.h>
#include <unistd.h>

#include "devices.h"

/* More than a chunk, and more than the 128 rows of a tile of scales. */
enum {
    ROWS = 136,
    COLUMNS = 512,
    COUNT = ROWS * COLUMNS,
    FEW = 2048
};

static const Encoding *next_written(const Encoding *encoding)
{
    while (++encoding < ENCODINGS + ENCODING_COUNT)
        if (packing_new(encoding, ROWS, COLUMNS, &(Packing){0}))
            return encoding;
    return NULL;
}

static const float NF4[16] = {-1,    -.696F, -.525F, -.395F, -.284F, -.185F, -.091F, 0,
                              .080F, .161F,  .246F,  .338F,  .441F,  .563F,  .723F,  1};

static float weights[COUNT], change[COUNT], got[COUNT], wanted[COUNT];

static void fill_normal(float *values, uint64_t seed, double deviation)
{
    for (uint64_t i = 0; i < COUNT; i++)
        values[i] = (float)(deviation * random_normal(seed, i));
}

static double relative_error(const float *values, const float *exact, size_t count)
{
    double error = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        error += pow((double)values[i] - exact[i], 2);
        squares += pow(exact[i], 2);
    }
    return sqrt(error / squares);
}

static void expect_within(const char *what, const Encoding *encoding, double value, double least, double most)
{
    if (!(value >= least && value <= most))
        fail_msg("%s: %s is %g, and not within %g to %g", encoding->name, what, value, least, most);
}

static int field(const uint8_t *block, int offset, int bits, int run, int i)
{
    int in_byte = 8 / bits;
    return block[offset + i / (in_byte * run) * run + i % run] >> bits * (i / run % in_byte) &
           ((1 << bits) - 1);
}

/* Each type as its description has it, one value at a time. */
static float block_value(EncodingKind kind, const uint8_t *b, int i)
{
#define H(offset) float_of_half((uint16_t)(b[offset] | b[(offset) + 1] << 8))
#define F(offset, bits, run, index) (float)field(b, offset, bits, run, index)
    static const float T[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    int j = i / 32, k = i / 16;
    float s = (float)(j < 4 ? b[4 + j] & 63 : (b[8 + j] & 15) + 16 * (b[j] >> 6));
    float m = (float)(j < 4 ? b[8 + j] & 63 : (b[8 + j] >> 4) + 16 * (b[4 + j] >> 6));
    switch (kind) {
    case ENCODING_Q8_0:
        return H(0) * (float)(int8_t)b[2 + i];
    case ENCODING_Q4_0:
        return H(0) * (F(2, 4, 16, i) - 8);
    case ENCODING_Q4_1:
        return H(0) * F(4, 4, 16, i) + H(2);
    case ENCODING_Q5_0:
        return H(0) * (F(6, 4, 16, i) + 16 * F(2, 1, 1, i) - 16);
    case ENCODING_Q5_1:
        return H(0) * (F(8, 4, 16, i) + 16 * F(4, 1, 1, i)) + H(2);
    case ENCODING_Q2_K:
        return H(80) * (float)(b[k] & 15) * F(16, 2, 32, i) - H(82) * (float)(b[k] >> 4);
    case ENCODING_Q3_K:
        return H(108) * (F(96, 4, 8, k) + 16 * F(104, 2, 4, k) - 32) *
               (F(32, 2, 32, i) + 4 * F(0, 1, 32, i) - 4);
    case ENCODING_Q4_K:
        return H(0) * s * F(16, 4, 32, i) - H(2) * m;
    case ENCODING_Q5_K:
        return H(0) * s * (F(48, 4, 32, i) + 16 * F(16, 1, 32, i)) - H(2) * m;
    case ENCODING_Q6_K:
        return H(208) * (float)(int8_t)b[192 + k] * (F(0, 4, 64, i) + 16 * F(128, 2, 32, i) - 32);
    case ENCODING_IQ4_NL:
        return H(0) * T[field(b, 2, 4, 16, i)];
    default:
        return H(0) * (F(4, 4, 1, j) + 16 * F(2, 2, 1, j) - 32) * T[field(b, 8, 4, 16, i)];
    }
}

TEST(blocks_of_random_bytes_decode_as_their_description_says)
{
    static uint8_t bytes[2 * FEW];
    for (const Encoding *encoding = ENCODINGS; ENCODING_IS_GGUF(encoding->kind); encoding++) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)random_bits(encoding->kind, i);
        for (uint32_t i = 0; i < FEW; i++)
            store_float((View){wanted, DTYPE_F32}, i,
                        block_value(encoding->kind,
                                    bytes + (size_t)(i / encoding->block_values) * encoding->block_bytes,
                                    (int)(i % encoding->block_values)));
        for (int fastest = 0; fastest < 2; fastest++) {
            (fastest ? cpu_fastest_kernels() : &portable_kernels)
                ->decode(&(Decode){FEW, codec_of(encoding, NULL), bytes, .out = got});
            assert_memory_equal(got, wanted, FEW * sizeof(float));
        }
    }
}

TEST(the_rotation_is_the_kronecker_power_of_its_four_by_four_matrix)
{
    static int8_t codes[FEW];
    for (size_t i = 0; i < FEW; i++)
        codes[i] = (int8_t)random_bits(1, i);
    for (uint32_t group = 4; group <= 1024; group *= 4) {
        cpu_fastest_kernels()->decode(&(Decode){FEW, codec_of(&ENCODINGS[ENCODING_INT8], NULL),
                                                (uint8_t *)codes, got, &(float){1}, .run = FEW,
                                                .rotation = group});
        for (uint32_t i = 0; i < FEW; i += 7) {
            double sum = 0;
            for (uint32_t k = 0; k < group; k++) {
                double entry = 1;
                for (uint32_t place = 1; place < group; place *= 4)
                    entry *= i / place % 4 + k / place % 4 == 3 ? -0.5 : 0.5;
                sum += entry * codes[i - i % group + k];
            }
            assert_true(got[i] == sum);
        }
    }
}

/* Random bits have every magnitude, with NaN and Inf among them. */
TEST(the_fastest_kernels_write_the_portable_bytes)
{
    static uint64_t bits[FEW];
    static float scratch[FEW];
    Error error;
    const Backend *backends[] = {&portable_backend, &cpu_backend};
    Lane *lanes[] = {portable_backend.lane_open(0, &error), cpu_backend.lane_open(0, &error)};
    fill_normal(weights, 1, 0.02);
    for (size_t i = 0; i < FEW; i++)
        bits[i] = random_bits(2, i);
    for (unsigned trial = 0; trial < ENCODING_COUNT * CODEC_FORMS * 2; trial++) {
        NonFiniteCounts found[2] = {0};
        View in = trial % 2 ? (View){weights, DTYPE_F32} : (View){bits, computed_dtypes[trial / 2 % 3]};
        size_t size = 0;
        for (int k = 0; k < 2; k++) {
            size = codec_form_queue(backends[k], lanes[k], &ENCODINGS[trial / 2 / CODEC_FORMS],
                                    trial / 2 % CODEC_FORMS,
                                    (CodecArrays){FEW / 2, in, bits, k ? got : wanted, scratch});
            assert_true(backends[k]->finish(lanes[k], &found[k], &error));
        }
        assert_memory_equal(got, wanted, size);
        assert_memory_equal(&found[0], &found[1], sizeof found[0]);
    }
    for (int k = 0; k < 2; k++)
        backends[k]->lane_close(lanes[k]);
}

static Graph graph;

/* A tensor that has been written, and opened again. */
typedef struct {
    Stream stream;
    TensorFile file;
    Packing packing;
    const Node *encoded, *decoded;
    WrittenTensor written;
    Rounding rounding;
} Stored;

static const Node *in_memory(const float *values, uint64_t count)
{
    return node_of_memory(&graph, values, DTYPE_F32, count);
}

static Packing packing_for(const Encoding *encoding, uint64_t rows, uint64_t columns)
{
    Packing packing;
    assert_true(packing_new(encoding, rows, columns, &packing));
    return packing;
}

static void add_tensor(Stored *stored, PackedPart part, Tensor tensor)
{
    Sink *sink = stored->stream.sinks;
    tensor.name = arena_printf(&graph.arena, "part %d", part);
    sink->tensors[sink->count] = tensor;
    stored->packing.parts[part] = &sink->tensors[sink->count++];
}

static void store_on(Device device, unsigned threads, Stored *stored, const Node *value, Packing packing)
{
    Error error;
    Sink *sink = calloc(1, sizeof *sink);
    *sink = (Sink){.path = "never-committed",
                   .format = format_of_output(SAFETENSORS_EXTENSION),
                   .metadata = cJSON_CreateObject(),
                   .tensors = arena_alloc(&graph.arena, PACKED_PART_COUNT, sizeof(Tensor))};
    *stored = (Stored){{&graph, sink, 1}, .packing = packing};
    const Node *codebook = packing.encoding->kind == ENCODING_NF4 ? in_memory(NF4, 16) : NULL;
    stored->encoded = node_encoded(&graph, value, &packing, codebook, &stored->rounding, "w");
    for (PackedPart part = 0; part < PACKED_PART_COUNT; part++) {
        Tensor tensor = {0};
        if (!packing_describe(&packing, part, &tensor))
            continue;
        tensor.value = part ? node_encoded_part(&graph, stored->encoded, part) : stored->encoded;
        add_tensor(stored, part, tensor);
    }
    if (codebook)
        add_tensor(stored, PACKED_CODEBOOK,
                   (Tensor){NULL, DTYPE_F32, 1, {16}, 16, sizeof NF4, .value = codebook});
    char path[] = "codecs-XXXXXX";
    sink->output = (Output){.path = sink->path, .fd = mkstemp(path)};
    unlink(path);
    assert_true(sink->format->lay_out((OutputContents){.tensors = sink->tensors, sink->count, sink->metadata},
                                      &graph.arena, &sink->layout, NULL, &error));
    assert_true(rounding_choose(&stored->rounding, &device, threads, &(Progress){0}, &error));
    assert_true(stream_write(&stored->stream, &device, &threads, &(Progress){0}, &error));
    assert_true(packing_check(&stored->packing, &error));
    stored->written = *sink->written;
    stored->file = (TensorFile){.path = sink->path, .fd = sink->output.fd, .size = sink->layout.file_size};
    stored->decoded = node_decoded(&graph.arena, &stored->file, &stored->packing);
}

static void store(Stored *stored, const Node *value, Packing packing)
{
    store_on(open_device(DEVICE_CPU), 3, stored, value, packing);
}

static void read_all(const Node *node, float *out)
{
    Error error;
    assert_true(node_read(node, 0, node->count, out, &error));
}

static const uint8_t *part_bytes(const Stored *stored, PackedPart part)
{
    const Tensor *tensor = stored->packing.parts[part];
    uint8_t *bytes = arena_alloc(&graph.arena, tensor->bytes, 1);
    assert_true(tensor_read(&stored->file, tensor, 0, bytes, tensor->bytes, &(Error){0}));
    return bytes;
}

static void expect_same_parts(const Stored *a, const Stored *b)
{
    for (PackedPart part = 0; part < PACKED_PART_COUNT; part++)
        if (a->packing.parts[part])
            assert_memory_equal(part_bytes(a, part), part_bytes(b, part), a->packing.parts[part]->bytes);
}

static void discard(Stored *stored, size_t count)
{
    for (size_t i = 0; i < count; i++)
        stream_free(&stored[i].stream);
    graph_free(&graph);
}

/* ggml 0.12's errors on normal values, in the order of the encodings. */
static const double GGML_ERRORS[] = {0.00537, 0.0380, 0.0429, 0.0783, 0.0862, 0.0178,
                                     0.0362,  0.0715, 0.151,  0.297,  0.0763, 0.0769};

TEST(errors_are_typical_and_reported_and_no_larger_than_ggmls)
{
    fill_normal(weights, 3, 0.02);
    for (const Encoding *encoding = ENCODINGS; encoding; encoding = next_written(encoding)) {
        Stored stored;
        ChangeStats estimate = {0};
        store(&stored, in_memory(weights, COUNT), packing_for(encoding, ROWS, COLUMNS));
        read_all(stored.decoded, got);
        double error = relative_error(got, weights, COUNT);
        expect_within("the error", encoding, error / encoding->typical_error, 0.85, 1.05);
        if (ENCODING_IS_GGUF(encoding->kind))
            expect_within("the error", encoding, error, 0, 1.01 * GGML_ERRORS[encoding->kind]);
        expect_within("the reported error", encoding,
                      sqrt(stored.written.change.encoding_error / stored.written.change.encoded) / error,
                      0.999, 1.001);
        if (encoding->kind != ENCODING_NF4) {
            assert_true(
                encoding_estimate(in_memory(weights, COUNT), &stored.packing, 8192, &estimate, &(Error){0}));
            expect_within("the estimate", encoding, sqrt(estimate.encoding_error / estimate.encoded) / error,
                          0.9, 1.1);
        }
        discard(&stored, 1);
    }
}

TEST(every_way_of_reading_gives_what_was_written)
{
    Error error;
    fill_normal(weights, 4, 0.02);
    for (const Encoding *encoding = ENCODINGS; encoding; encoding = next_written(encoding)) {
        Stored stored;
        store(&stored, in_memory(weights, COUNT), packing_for(encoding, ROWS, COLUMNS));
        read_all(stored.decoded, wanted);
        read_all(node_read_back(&graph, stored.encoded), got);
        assert_memory_equal(got, wanted, sizeof got);
        read_all(node_scaled(&graph, node_scaled(&graph, stored.decoded, 2), 0.5), got);
        assert_memory_equal(got, wanted, sizeof got);
        for (uint64_t trial = 0; trial < 12; trial++) {
            size_t first = random_bits(5, trial) % COUNT,
                   count = MIN(COUNT - first, 1 + 3 * trial * trial * trial);
            assert_true(node_read(stored.decoded, first, count, got, &error));
            assert_memory_equal(got, wanted + first, count * sizeof(float));
        }
        for (PackedPart part = PACKED_CODES; part <= PACKED_OUTER_SCALES && stored.packing.parts[part];
             part++) {
            size_t size = MIN(stored.packing.parts[part]->bytes, 256);
            assert_true(node_encoded_start(stored.packing.parts[part]->value, got, size, &error));
            assert_memory_equal(got, part_bytes(&stored, part), size);
        }
        discard(&stored, 1);
    }
}

TEST(nvfp4_has_its_high_nibble_first_and_its_scales_in_tiles)
{
    static const float levels[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const size_t columns = 80, padded = 8; /* five scales to a row */
    Stored stored;
    fill_normal(weights, 6, 0.02);
    store(&stored, in_memory(weights, ROWS * columns),
          packing_for(&ENCODINGS[ENCODING_NVFP4], ROWS, columns));
    assert_int_equal(stored.packing.parts[PACKED_SCALES]->bytes, 256 * padded);
    const uint8_t *codes = part_bytes(&stored, PACKED_CODES), *scales = part_bytes(&stored, PACKED_SCALES);
    float outer;
    memcpy(&outer, part_bytes(&stored, PACKED_OUTER_SCALES), sizeof outer);
    for (size_t i = 0; i < ROWS * columns; i++) {
        size_t r = i / columns, c = i % columns / 16;
        uint8_t scale =
            scales[512 * (r / 128 * (padded / 4) + c / 4) + 16 * (r % 32) + 4 * (r / 32 % 4) + c % 4];
        int code = i % 2 ? codes[i / 2] & 15 : codes[i / 2] >> 4;
        wanted[i] =
            (code & 8 ? -levels[code & 7] : levels[code]) * (float_of_fp8(DTYPE_F8_E4M3, scale) * outer);
    }
    read_all(stored.decoded, got);
    assert_memory_equal(got, wanted, ROWS * columns * sizeof(float));
    assert_true(relative_error(got, weights, ROWS * columns) < 0.1);
    discard(&stored, 1);
}

TEST(rows_that_fill_no_vector_are_written_too)
{
    static const EncodingKind kinds[] = {ENCODING_INT8, ENCODING_FP8_E4M3, ENCODING_NF4};
    const size_t rows = 1865, columns = 37;
    fill_normal(weights, 7, 0.02);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        Stored stored;
        const Encoding *encoding = &ENCODINGS[kinds[i]];
        store(&stored, in_memory(weights, rows * columns), packing_for(encoding, rows, columns));
        read_all(stored.decoded, got);
        expect_within("the error", encoding, relative_error(got, weights, rows * columns), 0,
                      1.05 * encoding->typical_error);
        discard(&stored, 1);
    }
}

TEST(zeros_constants_and_tiny_values_are_kept_and_nan_is_counted)
{
    fill_normal(weights, 8, 1e-4);
    for (size_t i = 0; i < COLUMNS; i++) {
        weights[i] = 0;
        weights[COLUMNS + i] = 3e-4F;
    }
    weights[FEW - 1] = NAN;
    weights[FEW - 2] = -INFINITY;
    for (const Encoding *encoding = ENCODINGS; encoding; encoding = next_written(encoding)) {
        Stored stored;
        store(&stored, in_memory(weights, FEW), packing_for(encoding, FEW / COLUMNS, COLUMNS));
        read_all(stored.decoded, got);
        for (size_t i = 0; i < FEW; i++)
            assert_true(i < COLUMNS ? got[i] == 0 : isfinite(got[i]));
        for (size_t first = COLUMNS; first < FEW - COLUMNS; first += COLUMNS)
            expect_within("a row's error", encoding, relative_error(got + first, weights + first, COLUMNS), 0,
                          2 * encoding->typical_error);
        assert_memory_equal(&stored.written.non_finite, (&(NonFiniteCounts){1, 1, 0}),
                            sizeof(NonFiniteCounts));
        discard(&stored, 1);
    }
}

static const Node *changed(const Node *before)
{
    return node_blend(&graph, &(Blend){.weight = {1, 1}},
                      (const Node *[MAX_TERMS]){before, in_memory(change, before->count)});
}

/* By the second of two, which are left in `wanted` and `got`. */
static double share_kept(const Stored *stored)
{
    read_all(stored[0].decoded, wanted);
    read_all(stored[1].decoded, got);
    double kept = 0, squares = 0;
    for (size_t i = 0; i < COUNT; i++) {
        kept += ((double)got[i] - wanted[i]) * change[i];
        squares += pow(change[i], 2);
    }
    return kept / squares;
}

/* Of about a seventh of a step. Values at either end of a grid cannot move outwards, and Q2_K has many. */
TEST(a_change_smaller_than_a_step_survives)
{
    fill_normal(weights, 9, 0.02);
    for (const Encoding *encoding = ENCODINGS; encoding; encoding = next_written(encoding)) {
        Stored stored[2];
        Packing packing = packing_for(encoding, ROWS, COLUMNS);
        fill_normal(change, 10, 0.01 * encoding->typical_error);
        store(&stored[0], in_memory(weights, COUNT), packing);
        store(&stored[1], changed(stored[0].decoded), packing_rewritten(&stored[0].packing));
        assert_int_equal(stored[1].rounding.stochastic, 1);
        expect_within("the share kept", encoding, share_kept(stored),
                      encoding->kind == ENCODING_Q2_K ? 0.8 : 0.92, 1.04);
        expect_within("the noise", encoding, relative_error(got, wanted, COUNT) / encoding->typical_error, 0,
                      1.3);
        discard(stored, 2);
    }
}

TEST(such_a_change_survives_into_another_encoding_with_no_needless_noise)
{
    static const struct {
        EncodingKind from, to;
        bool stochastic;
    } cases[] = {{ENCODING_INT8, ENCODING_Q8_0, false},    {ENCODING_Q4_K, ENCODING_Q8_0, false},
                 {ENCODING_Q4_0, ENCODING_Q8_0, false},    {ENCODING_FP8_E4M3, ENCODING_Q8_0, false},
                 {ENCODING_Q8_0, ENCODING_INT8, false},    {ENCODING_Q4_K, ENCODING_FP8_E4M3, false},
                 {ENCODING_Q4_K, ENCODING_Q5_K, true},     {ENCODING_Q4_0, ENCODING_Q6_K, true},
                 {ENCODING_MXFP8, ENCODING_FP8_E4M3, true}};
    fill_normal(weights, 15, 0.02);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Stored stored[2];
        const Encoding *from = &ENCODINGS[cases[i].from], *to = &ENCODINGS[cases[i].to];
        fill_normal(change, 16, 0.01 * to->typical_error);
        store(&stored[0], in_memory(weights, COUNT), packing_for(from, ROWS, COLUMNS));
        store(&stored[1], changed(stored[0].decoded), packing_for(to, ROWS, COLUMNS));
        assert_int_equal(stored[1].rounding.stochastic, cases[i].stochastic);
        expect_within("the share kept", from, share_kept(stored), 0.92, 1.08);
        discard(stored, 2);
    }
}

TEST(rounding_is_to_nearest_where_that_loses_nothing)
{
    Stored stored[4];
    Packing q4 = packing_for(&ENCODINGS[ENCODING_Q4_K], 8, COLUMNS),
            q8 = packing_for(&ENCODINGS[ENCODING_Q8_0], 8, COLUMNS);
    const Node *precise = in_memory(weights, q4.rows * COLUMNS);
    fill_normal(weights, 11, 0.02);
    fill_normal(change, 12, 0.0005);
    store(&stored[0], precise, q8);
    store(&stored[1], changed(precise), q4);
    store(&stored[2], changed(stored[0].decoded), q4); /* from a far finer grid */
    store(&stored[3], changed(stored[0].decoded), q8); /* by more than a step */
    for (size_t i = 0; i < COUNT_OF(stored); i++)
        assert_int_equal(stored[i].rounding.stochastic, 0);
    discard(stored, COUNT_OF(stored));
}

/* The origin is decoded on the device too, and the rounding is stochastic. */
static void expect_same_bytes_on(Device device, unsigned threads, uint64_t rows)
{
    fill_normal(weights, 13, 0.02);
    fill_normal(change, 14, 1e-5);
    for (const Encoding *encoding = ENCODINGS; encoding; encoding = next_written(encoding)) {
        Stored stored[3];
        Packing packing = packing_for(encoding, rows, COLUMNS);
        store(&stored[0], in_memory(weights, rows * COLUMNS), packing);
        store(&stored[1], changed(stored[0].decoded), packing);
        store_on(device, threads, &stored[2], changed(stored[0].decoded), packing);
        expect_same_parts(&stored[1], &stored[2]);
        discard(stored, 3);
    }
}

TEST(the_bytes_do_not_depend_on_threads_or_chunks)
{
    Device device = open_device(DEVICE_CPU);
    Backend small_chunks = *device.backend;
    small_chunks.chunk_bytes = 5000;
    device.backend = &small_chunks;
    expect_same_bytes_on(device, 1, ROWS);
}

TEST(the_simulated_gpu_writes_the_same_bytes)
{
    use_simulated_gpu();
    expect_same_bytes_on(open_device(DEVICE_CUDA), 1, 3);
}

TEST(parts_that_do_not_fit_are_refused)
{
    Tensor codes = {.name = "w", .dtype = DTYPE_I8, .elements = 256, .bytes = 256};
    Tensor scales = {.name = "s", .dtype = DTYPE_F32, .elements = 4}, three = scales, whole = scales;
    three.elements = 3;
    whole.dtype = DTYPE_I32;
    const struct {
        EncodingKind kind;
        uint32_t rotation;
        const Tensor *scales;
        const char *saying;
    } cases[] = {
        {ENCODING_INT8, 0, NULL, "has no scale"},        {ENCODING_INT8, 0, &three, "do not divide its 256"},
        {ENCODING_INT8, 0, &whole, "cannot be I32"},     {ENCODING_INT8, 32, &scales, "no power of 4"},
        {ENCODING_INT8, 256, &scales, "its rows of 64"}, {ENCODING_MXFP8, 0, &scales, "cannot be F32"},
        {ENCODING_MXFP8, 16, &scales, "never is"},       {ENCODING_W4A4, 0, &scales, "needs 128"},
        {ENCODING_Q4_K, 0, NULL, "do not divide"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error error;
        Packing packing = {&ENCODINGS[cases[i].kind], 4, 64, .rotation = cases[i].rotation,
                           .parts = {&codes, cases[i].scales}};
        assert_false(packing_check(&packing, &error));
        assert_non_null(strstr(error.message, cases[i].saying));
    }
}

RUN_TESTS(cmocka_unit_test(blocks_of_random_bytes_decode_as_their_description_says),
          cmocka_unit_test(the_rotation_is_the_kronecker_power_of_its_four_by_four_matrix),
          cmocka_unit_test(the_fastest_kernels_write_the_portable_bytes),
          cmocka_unit_test(errors_are_typical_and_reported_and_no_larger_than_ggmls),
          cmocka_unit_test(every_way_of_reading_gives_what_was_written),
          cmocka_unit_test(nvfp4_has_its_high_nibble_first_and_its_scales_in_tiles),
          cmocka_unit_test(rows_that_fill_no_vector_are_written_too),
          cmocka_unit_test(zeros_constants_and_tiny_values_are_kept_and_nan_is_counted),
          cmocka_unit_test(a_change_smaller_than_a_step_survives),
          cmocka_unit_test(such_a_change_survives_into_another_encoding_with_no_needless_noise),
          cmocka_unit_test(rounding_is_to_nearest_where_that_loses_nothing),
          cmocka_unit_test(the_bytes_do_not_depend_on_threads_or_chunks),
          cmocka_unit_test(the_simulated_gpu_writes_the_same_bytes),
          cmocka_unit_test(parts_that_do_not_fit_are_refused))
