/* The report on zeros and error by block. A LoRA's error is that of its Δ, and is found by reading the output
 * back. */
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "ops/bake/tensor_delta.h"
#include "ops/lora_factor/low_rank.h"
#include "ops/prune/internal.h"

#include <math.h>

PruneStats *prune_stats_of(BlockPruneStats *by_block, int block)
{
    return &by_block->blocks[block == NO_BLOCK ? MAX_BLOCKS : block];
}

void prune_stats_add(PruneStats *sum, PruneStats more)
{
    *sum = (PruneStats){sum->values + more.values, sum->zeros + more.zeros, sum->squares + more.squares,
                        sum->lost + more.lost};
}

static void report_one(const PruneStats *stats, const char *name, const char *remark, Lines *notes,
                       cJSON *json)
{
    double error = stats->squares == 0 ? 0 : fabs(sqrt(stats->lost / stats->squares)); /* NaN stays NaN */
    lines_add(notes, "%-8s %7s %6.1f%% %6.2f%%%s%s", name, format_count(stats->values).text,
              100 * (double)stats->zeros / (double)MAX(stats->values, 1), 100 * error, *remark ? " of " : "",
              remark);
    json_add_number(json, "values", (double)stats->values);
    json_add_number(json, "zeros", (double)stats->zeros);
    json_add_number(json, "error", error);
}

void prune_stats_report(const BlockPruneStats *by_block, const Blocks *blocks, const char *of_what,
                        Lines *notes, cJSON *findings)
{
    PruneStats total = {0};
    cJSON *list = cJSON_AddArrayToObject(findings, "blocks");
    lines_add(notes, "%-8s %7s %7s %7s", "block", "values", "zeros", "error");
    for (int i = 0; i <= MAX_BLOCKS; i++) {
        const PruneStats *stats = &by_block->blocks[i];
        if (!stats->values)
            continue;
        const char *name = i < blocks->count ? blocks->items[i].name : "other";
        cJSON *item = cJSON_CreateObject();
        cJSON_AddItemToArray(list, item);
        cJSON_AddStringToObject(item, "name", name);
        report_one(stats, name, "", notes, item);
        prune_stats_add(&total, *stats);
    }
    report_one(&total, "total", of_what, notes, findings);
}

/* Above this rank the exact figure would take longer than the job, and a few random probes give it within
 * some percent. */
enum {
    HIGHEST_EXACT_RANK = 32,
    PROBES = 16
};

typedef struct {
    Analysis analysis;
    const Lora *lora;
} PruneErrorReport;

typedef struct {
    const Lora *lora;
    const Sink *sink;
    TensorFile written;
    const Tensor **twins; /* for each of the input's tensors; NULL for one that is left out */
    PruneStats *modules;
} LoraComparison;

static void add_squares(void *sum, Algebra *algebra, const Tile *tile, Matrix change)
{
    (void)tile;
    *(double *)sum += matrix_squares(algebra, change);
}

static double squares_of(Algebra *algebra, ModuleDelta *first)
{
    double sum = 0;
    tensor_delta_walk_changes(algebra,
                              &(TensorDelta){first->module->rows, first->module->columns, first, NULL}, NULL,
                              DTYPE_F32, add_squares, &sum);
    return sum;
}

static Pair read_pair(Algebra *algebra, const ModuleDelta *delta, Dtype dtype)
{
    return factors_read_module(algebra, delta->module, dtype, module_delta_weight(delta));
}

static void probe(Algebra *algebra, const ModuleDelta *deltas, PruneStats *stats)
{
    const LoraModule *module = deltas->module;
    Matrix probes = matrix_new(algebra, DTYPE_F32, module->columns, PROBES),
           images = matrix_new(algebra, DTYPE_F32, module->rows, PROBES);
    float *signs = matrix_blank(algebra, probes);
    uint64_t key = random_key(0, module->name);
    for (size_t row = 0; signs && row < module->columns; row++) {
        uint32_t bits = (uint32_t)random_bits(key, row);
        for (unsigned i = 0; i < PROBES; i++)
            *signs++ = (float)((int)(bits >> i & 1) * 2 - 1);
    }
    matrix_send(algebra, probes);
    for (const ModuleDelta *delta = deltas; delta; delta = delta->next) {
        Mark mark = algebra->top;
        Pair pair = read_pair(algebra, delta, DTYPE_F32);
        matrix_multiply_into(algebra, images, pair.left, matrix_multiply(algebra, pair.right, probes),
                             delta != deltas);
        stats->lost = matrix_squares(algebra, images) / PROBES;
        stats->squares = delta == deltas ? stats->lost : stats->squares;
        algebra->top = mark;
    }
}

/* The deltas are the input's and, unless it is left out, minus the output's. */
static void measure(Algebra *algebra, ModuleDelta *deltas, PruneStats *stats)
{
    const LoraModule *module = deltas->module;
    if (module->type == LORA_PLAIN && module->rank > HIGHEST_EXACT_RANK) {
        probe(algebra, deltas, stats);
    } else if (module->type == LORA_PLAIN) {
        Pair before = read_pair(algebra, deltas, DTYPE_F64);
        stats->lost = stats->squares = low_rank_inner_product(algebra, before, before);
        if (deltas->next) {
            deltas->next->factor = 1;
            stats->lost = low_rank_distance(algebra, before, stats->squares,
                                            read_pair(algebra, deltas->next, DTYPE_F64));
        }
    } else {
        stats->lost = squares_of(algebra, deltas);
        deltas->next = NULL;
        stats->squares = squares_of(algebra, deltas);
    }
}

static void compare_module(void *context, Algebra *algebra, size_t index)
{
    const LoraComparison *comparison = context;
    const Lora *lora = comparison->lora;
    const LoraModule *module = &lora->modules[index];
    PruneStats *stats = &comparison->modules[index];
    LoraModule twin = *module;
    bool kept = true, computed = lora_term_count(module) && module->rows;
    for (Role role = 0; role < ROLE_BIAS; role++) {
        const Tensor *tensor = module->tensors[role];
        if (!tensor)
            continue;
        twin.tensors[role] = comparison->twins[tensor - lora->file->tensors];
        kept &= twin.tensors[role] != NULL;
        computed &= dtype_is_computable(tensor->dtype);
        stats->values += tensor->elements;
        stats->zeros += twin.tensors[role] ? comparison->sink->written[twin.tensors[role]->order].change.zeros
                                           : tensor->elements;
    }
    ModuleDelta deltas[] = {{lora->file, module, 1, .rows = module->rows},
                            {&comparison->written, &twin, -1, .rows = module->rows}};
    deltas->next = kept ? &deltas[1] : NULL;
    if (computed)
        measure(algebra, deltas, stats);
}

static bool conclude(Analysis *analysis, const RunContext *context, cJSON *findings, Error *error)
{
    const Lora *lora = ((PruneErrorReport *)analysis)->lora;
    const Sink *sink = context->sink;
    LoraComparison comparison = {lora,
                                 sink,
                                 {.path = sink->path, .fd = sink->output.fd},
                                 arena_alloc(context->step->arena, lora->file->count, sizeof(Tensor *)),
                                 arena_alloc(context->step->arena, lora->count, sizeof(PruneStats))};

    for (size_t i = 0; i < sink->count; i++) {
        const Tensor *original = tensor_file_find(lora->file, sink->tensors[i].name);
        Tensor *twin = arena_copy(context->step->arena, &sink->tensors[i], sizeof *twin);
        twin->order = i;
        twin->value = node_of_file(context->step->arena, &comparison.written, twin);
        if (original)
            comparison.twins[original - lora->file->tensors] = twin;
    }
    if (!analysis_share(context, &(ParallelFor){lora->count, compare_module, &comparison, 0}, error))
        return false;
    BlockPruneStats by_block = {0};
    bool estimated = false;
    for (size_t i = 0; i < lora->count; i++) {
        prune_stats_add(prune_stats_of(&by_block, lora->modules[i].block), comparison.modules[i]);
        estimated |= lora->modules[i].type == LORA_PLAIN && lora->modules[i].rank > HIGHEST_EXACT_RANK;
    }
    prune_stats_report(&by_block, &context->step->blocks, estimated ? "the change, estimated" : "the change",
                       &analysis->notes, findings);
    return true;
}

void prune_error_request(const Lora *lora, Step *step)
{
    step->report =
        arena_copy(step->arena, &(PruneErrorReport){{.conclude = conclude}, lora}, sizeof(PruneErrorReport));
}
