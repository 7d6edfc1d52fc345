/* Keeps samples of files' tensors and of LoRAs' changes, and gives them to the evaluator. */
#include "analysis/sampler.h"

#include "base/memory.h"
#include "base/random.h"
#include "compute/cpu.h"
#include "graph/leaves.h"
#include "ops/bake/bake.h"
#include "ops/bake/measure.h"
#include "ops/bake/tensor_delta.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    RUN_LENGTH = 256,
    MAX_RUNS = 8,
    ELEMENTS_PER_RUN = 1 << 17,
    MAX_SAMPLE = 2 << 20 /* values of each model */
};

SampleShape sample_shape(uint64_t count, size_t tensors)
{
    size_t allowance = MAX(MAX_SAMPLE / tensors / 8, 1) * 8; /* a 2:4 mask takes whole groups */
    return (SampleShape){.runs = CLAMP(MIN(count / ELEMENTS_PER_RUN, allowance / RUN_LENGTH), 1, MAX_RUNS),
                         .length = MIN(count, MIN(RUN_LENGTH, allowance))};
}

static uint64_t run_start(SampleShape shape, uint64_t count, size_t run)
{
    uint64_t start = run * (count / shape.runs) + (count / shape.runs - shape.length) / 2;
    return shape.whole_rows ? start - start % shape.length : start;
}

typedef struct KeptSample {
    uint64_t key;
    void *data; /* NULL in a free slot */
} KeptSample;

static uint64_t key_of(const void *address, SampleShape shape)
{
    return random_bits(random_bits((uintptr_t)address, shape.runs), 2 * shape.length + shape.whole_rows);
}

/* The key's slot, or the free one that it would take. */
static KeptSample *slot_of(const Sampler *sampler, uint64_t key)
{
    size_t last = sampler->slot_count - 1, index = key & last;
    while (sampler->slots[index].data && sampler->slots[index].key != key)
        index = (index + 1) & last;
    return &sampler->slots[index];
}

static void *find(const Sampler *sampler, uint64_t key)
{
    return sampler->slots ? slot_of(sampler, key)->data : NULL;
}

static void *keep(Sampler *sampler, uint64_t key, const void *data, size_t size)
{
    if (2 * ++sampler->kept > sampler->slot_count) {
        KeptSample *old = sampler->slots;
        size_t count = sampler->slot_count;
        sampler->slot_count = MAX(2 * count, 1024);
        sampler->slots = xcalloc(sampler->slot_count, sizeof *old);
        for (size_t i = 0; i < count; i++)
            if (old[i].data)
                *slot_of(sampler, old[i].key) = old[i];
        free(old);
    }
    return (*slot_of(sampler, key) = (KeptSample){key, arena_copy(&sampler->arena, data, size)}).data;
}

/* Only a file's own tensor is kept, since any other node lasts no longer than its graph. */
static bool read_leaf(void *context, const Node *leaf, size_t count, void *out, Error *error)
{
    Sampler *sampler = context;
    SampleShape shape = sampler->shape;
    assert(count == shape.runs * shape.length);
    size_t size = dtype_size(leaf->dtype);
    const void *kept = node_file(leaf) ? find(sampler, key_of(leaf, shape)) : NULL;
    if (kept) {
        memcpy(out, kept, count * size);
        return true;
    }
    for (size_t run = 0; run < shape.runs; run++)
        if (!node_read(leaf, run_start(shape, leaf->count, run), shape.length,
                       (char *)out + run * shape.length * size, error))
            return false;
    if (node_file(leaf))
        keep(sampler, key_of(leaf, shape), out, count * size);
    return true;
}

static void measure_tile(void *tensor_delta, Algebra *algebra, const Tile *tile)
{
    tensor_delta_measure(algebra, tensor_delta, tile);
}

/* Forms the whole rows in which the sample lies. DoRA and IA3 get the true values of the base there, and DoRA
 * by input needs all of them. */
static void form_sample(Algebra *algebra, TensorDelta *tensor_delta, const Node *base, SampleShape shape,
                        float *out)
{
    uint64_t columns = tensor_delta->columns;
    AxisSums *sums = calloc(tensor_delta_sum_count(tensor_delta) + 1, sizeof *sums);
    if (!sums)
        algebra_fail(algebra, "out of memory");
    else if (tensor_delta_sum_count(tensor_delta))
        tensor_delta_walk(algebra, tensor_delta, base, sums, measure_tile, tensor_delta);
    for (size_t run = 0; run < shape.runs && !algebra->failed; run++) {
        Mark mark = algebra->top;
        uint64_t first = run_start(shape, base->count, run), row = first / columns;
        Matrix rows = matrix_new(algebra, DTYPE_F32, (first + shape.length - 1) / columns - row + 1, columns);
        Tile tile = {row, {.rows = rows.rows, .columns = columns}, sums};
        if (tensor_delta_is_relative(tensor_delta)) {
            tile.base = matrix_new(algebra, DTYPE_F32, rows.rows, columns);
            matrix_read(algebra, tile.base, base, row * columns, 1);
        }
        tensor_delta_form(algebra, tensor_delta, &tile, rows);
        const float *values = matrix_fetch(algebra, rows);
        if (values)
            memcpy(out + run * shape.length, values + first % columns, shape.length * sizeof *out);
        algebra->top = mark;
    }
    free(sums);
}

/* A module's rows differ far more in size than a checkpoint's, so a few of them say little of its norm. The
 * sample is scaled to the true one. If it has missed the module's rows, random signs stand in. */
static void scale_to_norm(Algebra *algebra, const TensorDelta *tensor_delta, size_t count, float *values)
{
    const ModuleDelta *delta = tensor_delta->first;
    double share = (double)count / (double)(tensor_delta->rows * tensor_delta->columns), squares = 0;
    if (algebra->failed || share == 1 || delta->relative || delta->of_bias || delta->shift < 0 ||
        (uint64_t)delta->shift + delta->rows > tensor_delta->rows)
        return;
    double wanted = measure_norm(algebra, delta->module) * sqrt(share);
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    for (size_t i = 0; isfinite(wanted + squares) && i < count; i++)
        values[i] = (float)(squares > 0 ? values[i] * wanted / sqrt(squares)
                                        : (random_bits((uint64_t)delta->shift, i) & 1 ? wanted : -wanted) /
                                              sqrt((double)count));
}

static uint64_t key_of_delta(const Sampler *sampler, const ModuleDelta *delta, uint64_t count)
{
    uint64_t key = delta->file->compute
                       ? random_key(key_of(NULL, sampler->shape) + sampler->generation, delta->file->path)
                       : key_of(delta->file, sampler->shape);
    key = random_bits(random_key(key, delta->module->name), count);
    return random_bits(random_bits(key, (uint64_t)delta->shift),
                       (uint64_t)(delta->of_bias + 2 * delta->transposed + 4 * delta->swapped) +
                           8 * (uint64_t)delta->head_rows);
}

/* A module's change at strength 1. Forming it reads the module's factors, so it is kept, unless it depends on
 * the base. */
static const float *sample_delta(Sampler *sampler, const Chunk *chunk, const Node *bake,
                                 const ModuleDelta *delta, Error *error)
{
    uint64_t key = key_of_delta(sampler, delta, bake->count);
    const float *kept = delta->relative ? NULL : find(sampler, key);
    if (kept)
        return kept;
    ModuleDelta unit = *delta;
    unit.factor = 1;
    unit.next = NULL;
    TensorDelta alone = *bake_delta_of(bake);
    alone.first = alone.last = &unit;
    Algebra *algebra = chunk->algebra;
    float *values = sampler->values + (MAX_COMPARED + 1) * chunk->count;
    algebra_reset(algebra);
    form_sample(algebra, &alone, bake->inputs[0], sampler->shape, values);
    scale_to_norm(algebra, &alone, chunk->count, values);
    if (algebra->failed) {
        *error = algebra->error;
        return NULL;
    }
    return delta->relative ? values : keep(sampler, key, values, chunk->count * sizeof *values);
}

/* A sample has no rows, so a bake adds the samples of its modules' changes. */
static bool run_bake(void *context, const Node *node, const Chunk *chunk, Error *error)
{
    Sampler *sampler = context;
    View sum;
    if (!chunk_input(chunk, 0, &sum, error))
        return false;
    View partial = {sampler->values + MAX_COMPARED * chunk->count, DTYPE_F32};
    for (const ModuleDelta *delta = bake_delta_of(node)->first; delta; delta = delta->next) {
        const float *change = sample_delta(sampler, chunk, node, delta, error);
        if (!change)
            return false;
        chunk->backend->combine(chunk->lane,
                                &(Combine){chunk->count, 2, .in = {sum, {(float *)change, DTYPE_F32}},
                                           .out = delta->next ? partial : chunk->target,
                                           .weight = {1, delta->factor}});
        sum = partial;
    }
    return true;
}

/* After the outputs come two more samples, for a bake. */
static void make_room(Sampler *sampler, SampleShape shape)
{
    if (sampler->capacity >= shape.runs * shape.length)
        return;
    sampler->capacity = MAX(shape.runs * shape.length, (size_t)MAX_RUNS * RUN_LENGTH);
    free(sampler->values);
    sampler->values = xcalloc((MAX_COMPARED + 2) * sampler->capacity, sizeof(float));
}

bool sampler_run(Sampler *sampler, const Program *program, SampleShape shape, float *out, Error *error)
{
    Evaluator *evaluator = &sampler->host.evaluator;
    size_t count = shape.runs * shape.length;
    if (count == 0)
        return true;
    make_room(sampler, shape);
    sampler->shape = shape;
    if (!host_evaluator_begin(&sampler->host, program, count, error))
        return false;
    evaluator->read_leaf = read_leaf;
    evaluator->run_addition = run_bake;
    evaluator->context = sampler;
    evaluator_load(evaluator, 0, count);
    for (size_t k = 0; k < program->output_count; k++) {
        Combine cast = {count, 1, .out = {out + k * count, DTYPE_F32}, .weight = {1}};
        if (!evaluator_output(evaluator, k, cast.in, &(NonFiniteCounts){0}, error))
            return false;
        cpu_fastest_kernels()->combine(&cast, 0, &(NonFiniteCounts){0});
    }
    return true;
}

bool sampler_compare(Sampler *sampler, const Program *program, SampleShape shape, Distances *sums,
                     Error *error)
{
    assert(program->output_count <= MAX_COMPARED);
    make_room(sampler, shape);
    if (!sampler_run(sampler, program, shape, sampler->values, error))
        return false;
    Reduce step = {.count = shape.runs * shape.length, .inputs = (int)program->output_count};
    for (int k = 0; k < step.inputs; k++)
        step.in[k] = (View){sampler->values + (size_t)k * step.count, DTYPE_F32};
    *sums = (Distances){0};
    cpu_fastest_kernels()->compare(&step, 0, sums);
    return true;
}

const Distances *sampler_compare_reading(Sampler *sampler, const Reading *reading, int inputs,
                                         SampleShape shape, Error *error)
{
    const Distances *kept = find(sampler, key_of(reading, shape));
    if (kept)
        return kept;
    Arena arena = {0};
    Program program = program_compile(reading->nodes, (size_t)inputs, &arena);
    Distances sums;
    bool ok = sampler_compare(sampler, &program, shape, &sums, error);
    arena_free(&arena);
    return ok ? keep(sampler, key_of(reading, shape), &sums, sizeof sums) : NULL;
}

void sampler_free(Sampler *sampler)
{
    free(sampler->slots);
    arena_free(&sampler->arena);
    host_evaluator_free(&sampler->host);
    free(sampler->values);
    *sampler = (Sampler){0};
}
