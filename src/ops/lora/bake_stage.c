/* The stage that adds a layer's change, and the report on what rounding left of it. */
#include "base/json.h"
#include "ops/lora/bake.h"
#include "ops/lora/delta.h"

#include <math.h>

#define NOTABLE_LOSS 0.1
#define ADDING_NANOSECONDS 0.5
#define RELATIVE_NANOSECONDS 4.0 /* DoRA and IA3 go through F64 */

enum {
    BAKING_BUDGET = 160 << 20,
    MEASURED_RUNS = 8, /* in each tile */
    RUN_ELEMENTS = 1 << 13
};

typedef struct {
    Stage stage;
    Layer layer;
} BakeStage;

/* A copy that the algebra owns. */
static Matrix take_in(const Chunk *chunk, View view, size_t rows, size_t columns)
{
    Matrix matrix = matrix_new(chunk->algebra, DTYPE_F64, rows, columns);
    if (!chunk->algebra->failed)
        chunk->backend->combine(chunk->lane, &(Combine){rows * columns, 1, .in = {view},
                                                        .out = matrix_view(matrix), .weight = {1}});
    return matrix;
}

/* In runs all over the tile, since a patch may cover only some of its rows. */
static void measure_effect(const Chunk *chunk, View before, Matrix change, View after)
{
    Algebra *algebra = chunk->algebra;
    size_t total = change.rows * change.columns,
           runs = total > (size_t)MEASURED_RUNS * RUN_ELEMENTS ? MEASURED_RUNS : 1;
    size_t count = runs == 1 ? total : RUN_ELEMENTS;
    Matrix exact = matrix_new(algebra, change.dtype, 1, count);
    Distances sums = {0};
    for (size_t run = 0; run < runs && !algebra->failed; run++) {
        size_t first = run * (total / runs);
        Reduce step = {count, 3, {view_from(before, first), matrix_view(exact), view_from(after, first)}};
        chunk->backend->combine(
            chunk->lane, &(Combine){count, 2, .in = {step.in[0], view_from(matrix_view(change), first)},
                                    .out = step.in[1], .weight = {1, 1}});
        algebra->failed = !chunk->backend->compare(chunk->lane, &step, &sums, &algebra->error);
    }
    chunk->effect->change += sums.between[PAIR(0, 1)] * (double)total / (double)(runs * count);
    chunk->effect->rounding += sums.between[PAIR(1, 2)] * (double)total / (double)(runs * count);
}

/* The change is looked at only once something that is not finite has been written. */
static void check_finite(Algebra *algebra, const Layer *layer, Matrix change)
{
    if (matrix_blank(algebra, change) && (algebra->tally.nan || algebra->tally.inf) &&
        isnan(matrix_squares(algebra, change))) {
        algebra_fail(algebra, "the change is NaN or Inf");
        for (const Patch *patch = layer->first; patch; patch = patch->next)
            append(algebra->error.message, sizeof algebra->error.message, "%s module %.200s of %s",
                   patch == layer->first ? ", from" : " or", patch->module->name, patch->file->path);
    }
}

static void add_change(const Layer *layer, const Chunk *chunk, const Tile *tile, View before, View after)
{
    bool wide = before.dtype == DTYPE_F64 || after.dtype == DTYPE_F64;
    Matrix change = matrix_new(chunk->algebra, wide ? DTYPE_F64 : DTYPE_F32, tile->base.rows, layer->columns);
    layer_form(chunk->algebra, layer, tile, change);
    if (chunk->algebra->failed)
        return;
    chunk->backend->combine(chunk->lane,
                            &(Combine){change.rows * change.columns, 2, .in = {before, matrix_view(change)},
                                       .out = after, .weight = {1, 1}, .tallied = chunk->last});
    if (chunk->last)
        measure_effect(chunk, before, change, after);
    check_finite(chunk->algebra, layer, change);
}

/* A chunk is one tile, unless another stage needs the whole tensor. */
static bool work_by_tiles(const Layer *layer, const Chunk *chunk, bool surveying, Error *error)
{
    Algebra *algebra = chunk->algebra;
    View value = chunk->value;
    if (!value.data && !chunk_source(chunk, 0, &value, error))
        return false;
    size_t rows = chunk->count / layer->columns, step = layer_tile_rows(layer);
    for (size_t done = 0; done < rows && !algebra->failed; done += step) {
        algebra->top = (Mark){0};
        View before = view_from(value, done * layer->columns);
        Tile tile = {chunk->first / layer->columns + done, {.rows = LESSER(step, rows - done)}, chunk->state};
        if (layer_is_relative(layer))
            tile.base = take_in(chunk, before, tile.base.rows, layer->columns);
        if (surveying)
            layer_survey(algebra, layer, &tile);
        else
            add_change(layer, chunk, &tile, before, view_from(chunk->target, done * layer->columns));
    }
    if (algebra->failed)
        *error = algebra->error;
    if (algebra->too_large)
        error_prefix(error, "%s: module %.200s", layer->first->file->path, layer->first->module->name);
    return !algebra->failed;
}

static bool run(const Stage *stage, const Chunk *chunk, Error *error)
{
    return work_by_tiles(&((const BakeStage *)stage)->layer, chunk, false, error);
}

static bool survey(const Stage *stage, const Chunk *chunk, Error *error)
{
    return work_by_tiles(&((const BakeStage *)stage)->layer, chunk, true, error);
}

static double nanoseconds_of(const Layer *layer)
{
    Work work = {0};
    for (const Patch *patch = layer->first; patch; patch = patch->next)
        work_add_products(&work,
                          (double)(patch->module->rank * (uint64_t)lora_term_count(patch->module)) *
                              (double)LESSER(patch->rows, layer->rows) / (double)GREATER(layer->rows, 1),
                          DTYPE_F32);
    return 1e9 * work.seconds + (layer_is_relative(layer) ? RELATIVE_NANOSECONDS : ADDING_NANOSECONDS);
}

bool bake_add_stage(Plan *plan, const Layer *layer, Flow *flow, Route *route, Error *error)
{
    if (flow->count != layer->rows * layer->columns || route->window.run)
        return fail(error, "%s: module %.200s changes a layer whose shape differs between the models",
                    layer->first->file->path, layer->first->module->name);
    size_t sums = layer_sum_count(layer);
    BakeStage stage = {{run, sums ? REACH_TWO_PASSES : REACH_CHUNK, survey,
                        .state_size = sums * sizeof(AxisSums), .nanoseconds = nanoseconds_of(layer),
                        .multiplies = true},
                       *layer};
    flow->row_length = layer_tile_rows(layer) * layer->columns;
    plan->needs |= NEEDS_PRODUCTS;
    plan->stream.memory_budget = GREATER(plan->stream.memory_budget, BAKING_BUDGET);
    return (route->stages[route->stage_count++] = arena_copy(&plan->stream.arena, &stage, sizeof stage)) ||
           fail_memory(error);
}

static bool conclude(Analysis *analysis, const Workplace *place, cJSON *findings, Error *error)
{
    const Sink *sink = &place->stream->sinks[place->sink];
    Effect sum = {0};
    bool overflowed = false;
    for (size_t i = 0; i < sink->count; i++) {
        effect_add(&sum, &sink->effects[i]);
        overflowed |= sink->tallies[i].overflow > 0;
    }
    if (sum.change == 0 || overflowed)
        return json_put(findings, "survived", cJSON_CreateNull()) || fail_memory(error);
    double loss = fmin(sqrt(sum.rounding / sum.change), 1);
    lines_add(&analysis->notes, "%-8s %.1f%% of the LoRAs' change survived rounding", "change",
              100 * (1 - loss));
    if (loss > NOTABLE_LOSS)
        lines_add(&analysis->warnings,
                  "in %s, rounding is %.0f%% as large as the LoRAs' change; a wider --dtype keeps more of it",
                  sink->path, 100 * loss);
    return json_put(findings, "survived", json_exact_number(1 - loss)) || fail_memory(error);
}

bool bake_request_report(Plan *plan, Error *error)
{
    return (plan->stream.sinks->analysis =
                arena_copy(&plan->stream.arena, &(Analysis){.conclude = conclude}, sizeof(Analysis))) ||
           fail_memory(error);
}
