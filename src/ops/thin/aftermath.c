#include "ops/thin/aftermath.h"

#include "base/random.h"
#include "ops/lora/walk.h"
#include "ops/rewrite/refit.h"
#include "ops/thin/damage.h"

/* Above this rank the exact figure would take longer than the job, and a few random probes give it within
 * some percent. */
enum {
    HIGHEST_EXACT_RANK = 32,
    PROBES = 16
};

typedef struct {
    Analysis analysis;
    const Lora *lora;
} Aftermath;

typedef struct {
    const Lora *lora;
    const Sink *sink;
    TensorFile written;
    const Tensor **twins; /* for each of the input's tensors; NULL for one that is left out */
    Damage *modules;
} Comparison;

static void add_squares(void *sum, Algebra *algebra, const Tile *tile, Matrix change)
{
    (void)tile;
    *(double *)sum += matrix_squares(algebra, change);
}

static double squares_of(Algebra *algebra, Patch *first)
{
    double sum = 0;
    layer_walk_changes(algebra, &(Layer){first->module->rows, first->module->columns, first, NULL},
                       &(Source){0}, DTYPE_F32, add_squares, &sum);
    return sum;
}

static Pair read_pair(Algebra *algebra, const Patch *patch, Dtype dtype)
{
    return factors_read_module(algebra, patch->file, patch->module, dtype, patch_weight(patch));
}

static void probe(Algebra *algebra, const Patch *patches, Damage *damage)
{
    const LoraModule *module = patches->module;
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
    for (const Patch *patch = patches; patch; patch = patch->next) {
        Mark mark = algebra->top;
        Pair pair = read_pair(algebra, patch, DTYPE_F32);
        matrix_multiply_into(algebra, images, pair.left, matrix_multiply(algebra, pair.right, probes),
                             patch != patches);
        damage->lost = matrix_squares(algebra, images) / PROBES;
        damage->squares = patch == patches ? damage->lost : damage->squares;
        algebra->top = mark;
    }
}

/* The patches are the input's and, unless it is left out, minus the output's. */
static void measure(Algebra *algebra, Patch *patches, Damage *damage)
{
    const LoraModule *module = patches->module;
    if (module->type == LORA_PLAIN && module->rank > HIGHEST_EXACT_RANK) {
        probe(algebra, patches, damage);
    } else if (module->type == LORA_PLAIN) {
        Pair before = read_pair(algebra, patches, DTYPE_F64);
        damage->lost = damage->squares = refit_inner_product(algebra, before, before);
        if (patches->next) {
            patches->next->factor = 1;
            damage->lost = refit_distance(algebra, before, damage->squares,
                                          read_pair(algebra, patches->next, DTYPE_F64));
        }
    } else {
        damage->lost = squares_of(algebra, patches);
        patches->next = NULL;
        damage->squares = squares_of(algebra, patches);
    }
}

static void compare_module(void *context, Algebra *algebra, size_t index)
{
    const Comparison *comparison = context;
    const Lora *lora = comparison->lora;
    const LoraModule *module = &lora->modules[index];
    Damage *damage = &comparison->modules[index];
    LoraModule twin = *module;
    bool kept = true, computed = lora_term_count(module) && module->rows;
    for (Role role = 0; role < ROLE_BIAS; role++) {
        const Tensor *tensor = module->tensors[role];
        if (!tensor)
            continue;
        twin.tensors[role] = comparison->twins[tensor - lora->file->tensors];
        kept &= twin.tensors[role] != NULL;
        computed &= dtype_is_computed(tensor->dtype);
        damage->values += tensor->elements;
        damage->zeros += twin.tensors[role]
                             ? comparison->sink->effects[twin.tensors[role] - comparison->sink->tensors].zeros
                             : tensor->elements;
    }
    Patch patches[] = {{lora->file, module, 1, .rows = module->rows},
                       {&comparison->written, &twin, -1, .rows = module->rows}};
    patches->next = kept ? &patches[1] : NULL;
    if (computed)
        measure(algebra, patches, damage);
}

static bool conclude(Analysis *analysis, const Workplace *place, cJSON *findings, Error *error)
{
    const Lora *lora = ((Aftermath *)analysis)->lora;
    const Sink *sink = &place->stream->sinks[place->sink];
    Comparison comparison = {lora,
                             sink,
                             {.path = sink->path, .fd = sink->output.fd},
                             arena_alloc(&place->stream->arena, lora->file->count, sizeof(Tensor *)),
                             arena_alloc(&place->stream->arena, lora->count, sizeof(Damage))};
    if (!comparison.twins || !comparison.modules)
        return fail_memory(error);
    for (const Tensor *tensor = sink->tensors; tensor < sink->tensors + sink->count; tensor++) {
        const Tensor *original = tensor_file_find(lora->file, tensor->name);
        if (original)
            comparison.twins[original - lora->file->tensors] = tensor;
    }
    if (!analysis_share(place, &(Pieces){lora->count, compare_module, &comparison, 0}, error))
        return false;
    Damages damages = {0};
    bool estimated = false;
    for (size_t i = 0; i < lora->count; i++) {
        damage_add(damage_of(&damages, lora->modules[i].block), comparison.modules[i]);
        estimated |= lora->modules[i].type == LORA_PLAIN && lora->modules[i].rank > HIGHEST_EXACT_RANK;
    }
    return damage_report(&damages, place->blocks, estimated ? "the change, estimated" : "the change",
                         &analysis->notes, findings) ||
           fail_memory(error);
}

bool aftermath_request(const Lora *lora, Plan *plan, Error *error)
{
    return (plan->stream.sinks->analysis = arena_copy(
                &plan->stream.arena, &(Aftermath){{.conclude = conclude}, lora}, sizeof(Aftermath))) ||
           fail_memory(error);
}
