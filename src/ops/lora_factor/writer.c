/* Writes an OutputLora. Its ranks, and so its layout, are known only once the factors are computed, so an
 * analysis computes them into the spool, and the write copies them from there. */
#include "base/file.h"
#include "base/json.h"
#include "format/metadata.h"
#include "lora/keys.h"
#include "ops/lora_factor/internal.h"
#include "ops/lora_factor/low_rank.h"
#include "ops/lora_scale/header.h"
#include "ops/plan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const Output *spool;
    Step *step;
    const OutputModule *output;
} TensorAdder;

typedef struct {
    Node node;
    const Output *spool;
    uint64_t offset;
} SpooledNode;

static bool read_spool(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    const SpooledNode *own = (const SpooledNode *)node;
    size_t size = dtype_size(node->dtype);
    return file_read_at(own->spool->fd, own->spool->path, own->offset + first * size, out, count * size,
                        error);
}

static bool add_tensor(const TensorAdder *adder, const char *name, const char *suffix, const Tensor *shape,
                       Dtype dtype, const Node *value, Error *error)
{
    return model_node_add(*adder->step->results, arena_printf(adder->step->arena, "%s%s", name, suffix),
                          shape, dtype, value, error);
}

static bool add_computed(const TensorAdder *adder, const char *suffix, const Tensor *shape, SpoolPart part,
                         Error *error)
{
    static const NodeType type = {.read = read_spool};
    const OutputModule *output = adder->output;
    Tensor measured = *shape;
    tensor_measure(&measured); /* adding it refuses one that is too large */
    SpooledNode *own = node_new(adder->step->graph, &type, sizeof *own, NULL, 0);
    *own = (SpooledNode){own->node, adder->spool, output->offsets[part]};
    own->node.count = measured.elements;
    own->node.dtype = output->dtype;
    return add_tensor(adder, output->name, suffix, shape, output->dtype, &own->node, error);
}

static bool add_alpha(const TensorAdder *adder, double alpha, Error *error)
{
    const double *value = arena_copy(adder->step->arena, &alpha, sizeof alpha);
    return add_tensor(adder, adder->output->name, ".alpha", &(Tensor){0},
                      output_module_alpha_dtype(adder->output, alpha),
                      node_of_memory(adder->step->graph, value, DTYPE_F64, 1), error);
}

/* A magnitude's rounding is as large as the weight's, not as the change's, so it is never narrowed. */
static Dtype magnitude_dtype(const OutputModule *output, const Tensor *magnitude)
{
    return dtype_size(output->dtype) > dtype_size(magnitude->dtype) ? output->dtype : magnitude->dtype;
}

static bool add_tensor_of(const TensorAdder *adder, const Tensor *tensor, Role role, Error *error)
{
    const OutputModule *output = adder->output;
    const ModuleDelta *delta = output->weight.first;
    Dtype dtype = dtype_is_computable(tensor->dtype) && tensor->elements > 1 ? output->dtype : tensor->dtype;
    dtype = role == ROLE_MAGNITUDE ? magnitude_dtype(output, tensor) : dtype;
    const Node *value = tensor->value;
    double gain = output_module_gain(output, role);
    if (gain != 1)
        value = node_multiplied(adder->step->graph, value, arena_copy(adder->step->arena, &gain, sizeof gain),
                                1, UINT64_MAX);
    /* The usual suffix, without the name of PEFT's adapter. */
    const char *suffix = role < ROLE_OTHER && output->name != delta->module->name
                             ? lora_lycoris_suffix(delta->module->type, role)
                             : NULL;
    return add_tensor(adder, output->name, suffix ? suffix : tensor->name + strlen(delta->module->name),
                      tensor, dtype, value, error);
}

/* Its scale is written afresh, as an alpha or into a factor, where every loader finds it. */
static bool add_verbatim(const TensorAdder *adder, WrittenModule *written, Error *error)
{
    const OutputModule *output = adder->output;
    const ModuleDelta *delta = output->weight.first;
    const LoraModule *module = delta->module;
    *written = (WrittenModule){module->rank, (module->scale != 0 ? module->scale : 1) * (double)module->rank,
                               module->kernel};
    for (size_t i = tensor_file_first_from(delta->file, module->name);
         i < delta->file->count && starts_with(delta->file->tensors[i].name, module->name); i++) {
        Role role = output->members[i].role;
        bool folded = role == ROLE_SCALE || role == ROLE_SCALAR ||
                      (role == ROLE_ALPHA && (module->rank || module->alpha == 0));
        if (output->members[i].module == module && !folded &&
            !add_tensor_of(adder, &delta->file->tensors[i], role, error))
            return false;
    }
    return !module->rank || add_alpha(adder, written->alpha, error);
}

static bool add_factors(const TensorAdder *adder, WrittenModule *written, Error *error)
{
    const OutputModule *output = adder->output;
    Tensor up = {.rank = output->shape.rank, .shape = {output->weight.rows, output->rank, 1, 1, 1, 1, 1, 1}},
           down = output->shape;
    down.shape[0] = output->rank;
    *written = (WrittenModule){output->rank, output->has_alpha ? output->alpha : (double)output->rank,
                               output_module_has_kernel(output)};
    const ModuleDelta *delta = output->weight.first;
    return add_computed(adder, output->up, &up, SPOOL_UP, error) &&
           add_computed(adder, output->down, &down, SPOOL_DOWN, error) &&
           (!output->has_alpha || add_alpha(adder, written->alpha, error)) &&
           (!output->magnitude || !delta ||
            add_tensor(adder, output->name, output->magnitude, &output->magnitude_shape,
                       magnitude_dtype(output, module_delta_vector(delta)), module_delta_vector(delta)->value,
                       error));
}

static bool add_module(const TensorAdder *adder, WrittenModule *written, Error *error)
{
    const OutputModule *output = adder->output;
    if (output->form == FORM_VERBATIM)
        return add_verbatim(adder, written, error);
    const ModuleDelta *any = output->weight.first ? output->weight.first : output->bias.first;
    bool vector = output->form == FORM_VECTOR, norm = vector && any->module->type == LORA_NORM;
    /* ComfyUI reads no bias of PEFT's. */
    bool peft = !vector && !output->has_alpha && starts_with(output->up, ".lora_B") &&
                !starts_with(output->name, "diffusion_model.");
    const char *bias = norm ? ".b_norm" : peft ? ".lora_B.bias" : ".diff_b";
    const char *whole = output->whole ? output->whole : norm ? ".w_norm" : ".diff";
    return (vector ? !output->weight.first || add_computed(adder, whole, &output->shape, SPOOL_UP, error)
                   : !output->rank || add_factors(adder, written, error)) &&
           (!output->bias.first ||
            add_computed(adder, bias, &(Tensor){.rank = 1, .shape = {output->bias.rows}}, SPOOL_BIAS, error));
}

/* Replaces the result's tensors by the output LoRA's. It is called while the spool is empty, for the shapes
 * alone, and by the analysis again once the ranks are known. */
static bool set_tensors(const OutputLora *output_lora, const Output *spool, Step *step, Error *error)
{
    ModelNode *result = *step->results;
    const TensorFile *file = &result->model.file;
    WrittenModule *written = arena_alloc(step->arena, output_lora->count, sizeof *written);
    TensorAdder adder = {spool, step, NULL};
    bool ok = true, kernels = false;
    model_node_clear(result);
    for (size_t i = 0; ok && i < output_lora->count; i++) {
        adder.output = &output_lora->modules[i];
        size_t before = file->count;
        ok = add_module(&adder, &written[i], error);
        output_lora->modules[i].tensor_count = file->count - before;
        kernels |= written[i].kernel;
    }
    for (const ExtraTensor *extra = output_lora->extras;
         ok && extra < output_lora->extras + output_lora->extra_count; extra++)
        ok = add_tensor(&adder, extra->tensor->name, "", extra->tensor, extra->dtype, extra->tensor->value,
                        error);
    if (!ok)
        return false;
    /* kohya's loader makes modules for 3x3 layers only if these arguments are there. */
    if (kernels && !json_get(file->metadata, "ss_network_args"))
        metadata_set(file->metadata, "ss_network_args", "{\"conv_dim\":\"0\",\"conv_alpha\":\"0\"}");
    lora_describe_output(result, written, output_lora->count, output_lora->modelspec_hash);
    return true;
}

typedef struct {
    Analysis analysis;
    OutputLora output_lora;
    OutputModule *planned; /* a retry on the CPU starts from these */
    Output spool;
    uint64_t spool_size, seed;
} FactorWriter;

static void compute_one(void *context, Algebra *algebra, size_t index)
{
    FactorWriter *writer = context;
    OutputModule *output = &writer->output_lora.modules[index];
    *output = writer->planned[index];
    output_module_compute(output, algebra, &writer->spool, writer->seed);
}

static void close_spool(Analysis *analysis)
{
    output_close(&((FactorWriter *)analysis)->spool);
}

static bool check_underflow(FactorWriter *writer, const Step *step, Error *error)
{
    Underflow underflow = {0};
    for (size_t i = 0; i < writer->output_lora.count; i++)
        underflow_add(&underflow, writer->output_lora.modules[i].part,
                      &writer->output_lora.modules[i].rounding);
    return underflow_refuse(&underflow, (Allowed){step->plan->allowed, &writer->analysis.warnings}, error);
}

static bool run(Analysis *analysis, const RunContext *context, Error *error)
{
    FactorWriter *writer = (FactorWriter *)analysis;
    Step *step = context->step;
    ParallelFor loop = {writer->output_lora.count, compute_one, writer, 0};
    for (size_t i = 0; i < loop.count; i++)
        loop.largest = MAX(loop.largest, output_module_memory(&writer->planned[i]));
    close_spool(analysis);
    return output_open(&writer->spool, step_output(step), writer->spool_size, (OutputPolicy){0}, error) &&
           analysis_share(context, &loop, error) && check_underflow(writer, step, error) &&
           set_tensors(&writer->output_lora, &writer->spool, step, error) &&
           (step->results[0]->model.file.count ||
            fail(error,
                 "the models do not differ in any layer that a LoRA covers, so there is nothing to extract"));
}

static void estimate(const Analysis *analysis, Work *work)
{
    const FactorWriter *writer = (const FactorWriter *)analysis;
    for (size_t i = 0; i < writer->output_lora.count; i++)
        output_module_estimate(&writer->planned[i], work);
}

static double error_of(double lost, double squares)
{
    return squares > 0 ? sqrt(lost / squares) : 0;
}

static void note_ranks(const OutputLora *output_lora, const char *bound, Lines *notes)
{
    uint64_t least = UINT64_MAX, most = 0, sum = 0, count = 0;
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        least = output->rank ? MIN(least, output->rank) : least;
        most = MAX(most, output->rank);
        sum += output->rank;
        count += output->rank > 0;
    }
    if (count && (least == most || *bound))
        lines_add(notes, "%-8s %s%" PRIu64 " in %" PRIu64 " module%s", "ranks", bound, most, count,
                  PLURAL(count));
    else if (count)
        lines_add(notes, "%-8s %" PRIu64 " to %" PRIu64 " in %" PRIu64 " modules, %.1f on average", "ranks",
                  least, most, count, (double)sum / (double)count);
}

/* Whether only the analysis will know the ranks. */
static bool is_open_ended(const OutputLora *output_lora)
{
    bool open = false;
    for (size_t i = 0; i < output_lora->count; i++)
        open |= output_lora->modules[i].keep.kind != KEEP_ALL || output_lora->modules[i].tuned;
    return open;
}

static bool conclude(Analysis *analysis, const RunContext *context, cJSON *findings, Error *error)
{
    (void)context;
    (void)error;
    const OutputLora *output_lora = &((FactorWriter *)analysis)->output_lora;
    const OutputModule *worst = NULL;
    double squares = 0, lost = 0;
    size_t unchanged = 0, exact = 0;
    cJSON *modules = cJSON_AddArrayToObject(findings, "modules");
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        bool fitted = output->form == FORM_FITTED;
        exact += !fitted;
        if (fitted && !output->rank) {
            unchanged++;
            continue;
        }
        squares += output->squares;
        lost += output->lost;
        if (fitted &&
            (!worst || error_of(output->lost, output->squares) > error_of(worst->lost, worst->squares)))
            worst = output;
        cJSON *module = cJSON_CreateObject();
        cJSON_AddItemToArray(modules, module);
        cJSON_AddStringToObject(module, "name", output->name);
        json_add_number(module, "rank", output->rank ? (double)output->rank : NAN);
        json_add_number(module, "error", error_of(output->lost, output->squares));
    }
    if (is_open_ended(output_lora))
        note_ranks(output_lora, "", &analysis->notes);
    if (unchanged)
        lines_add(&analysis->notes, "%-8s %zu layer%s, which %s left out", "equal", unchanged,
                  PLURAL(unchanged), unchanged == 1 ? "is" : "are");
    if (worst) {
        lines_add(&analysis->notes, "%-8s an error of %.3g%% of the change%s", "fit",
                  100 * error_of(lost, squares),
                  worst->tuned ? " in the layers that a LoRA covers"
                  : exact      ? " in the modules that were cut"
                               : "");
        lines_add(&analysis->notes, "%-8s %.3g%% in %s", "worst", 100 * error_of(worst->lost, worst->squares),
                  worst->name);
    }
    json_add_number(findings, "error", error_of(lost, squares));
    return true;
}

/* diffusers reads a kohya file whose attention modules differ in alpha wrongly, so all get one: that of a
 * majority, if there is one, which Boyer and Moore's vote finds. */
static void share_alpha(const OutputLora *output_lora)
{
    double alpha = 0;
    size_t lead = 0;
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++) {
        if (output->rank && output->has_alpha) {
            alpha = lead ? alpha : output->alpha;
            lead = output->alpha == alpha ? lead + 1 : lead - 1;
        }
    }
    for (size_t i = 0; i < output_lora->count; i++)
        output_lora->modules[i].alpha = alpha;
}

bool writer_plan(const OutputLora *output_lora, const Ranks *ranks, Step *step, Error *error)
{
    Arena *arena = step->arena;
    FactorWriter *writer = arena_alloc(arena, 1, sizeof *writer);
    *writer = (FactorWriter){{run, conclude, close_spool, .estimate = estimate},
                             *output_lora,
                             .seed = (uint64_t)settings_integer(&step->settings, "seed")};
    bool fp8 = false;
    for (OutputModule *output = output_lora->modules; output < output_lora->modules + output_lora->count;
         output++) {
        output_module_plan(output, ranks, &writer->spool_size);
        step->graph->needs |=
            output->form == FORM_FITTED || (output->form == FORM_JOINED && !join_is_plain(&output->weight))
                ? NEEDS_PRODUCTS
                : 0;
        fp8 |= output->form != FORM_VERBATIM && DTYPE_IS_FP8(output->dtype);
    }
    share_alpha(output_lora);
    writer->planned = arena_copy(arena, output_lora->modules, output_lora->count * sizeof(OutputModule));
    if (fp8)
        lines_add(&step->warnings, "FP8 rounds each factor by several percent; --dtype f16 does not");
    note_ranks(output_lora, is_open_ended(output_lora) ? "at most " : "", &step->notes);
    step->analysis = step->report = &writer->analysis;
    bool ok = set_tensors(output_lora, &writer->spool, step, error);
    for (const OutputModule *output = output_lora->modules;
         output < output_lora->modules + output_lora->count; output++)
        step->actions[output->form == FORM_VERBATIM ? ACTION_COPIED : ACTION_COMPUTED][output->part] +=
            output->tensor_count;
    step->actions[ACTION_COPIED][PART_OTHER] += output_lora->extra_count;
    return ok;
}
