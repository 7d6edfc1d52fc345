/* demo: synthetic checkpoints and LoRAs, with the real tensor names and random values. */
#include "ops/demo/demo.h"

#include "base/embed.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "format/metadata.h"
#include "graph/leaves.h"
#include "graph/linear.h"
#include "lora/naming.h"
#include "ops/lora_scale/header.h"
#include "ops/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

EMBED_TEXT(sd1_layout, "layouts/sd1.tsv");
EMBED_TEXT(sdxl_layout, "layouts/sdxl.tsv");

#define DEMO_WEIGHT_SIZE 0.05

/* Without --full-size, long axes are divided by SHRINK. */
enum {
    SHRINK = 16,
    SMALLEST_SHRUNK = 128
};

typedef struct {
    Step *step;
    Tensor *layout; /* the family's tensors, at the demo's size */
    size_t count;
} DemoBuilder;

static const Choice kinds[] = {
    {"all", NULL, "three checkpoints and five LoRAs"},
    {"checkpoints", NULL, "a base model and two fine-tunes"},
    {"loras", NULL, "LoRA, LoCon, LoHa, LoKr and DoRA"},
    {0},
};

static const Choice families[] = {
    {"sd1", NULL, "Stable Diffusion 1.x"},
    {"sdxl", NULL, "Stable Diffusion XL"},
    {0},
};

static const Option options[] = {
    {.name = "family",
     .type = OPTION_CHOICE,
     .flags = OPTION_STORED,
     .value_name = "NAME",
     .default_value = "sd1",
     .help = "which tensor names to use",
     .choices = families},
    {.name = "full-size",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "real shapes: 2.1 GB or 6.9 GB for each model"},
    {.name = "only",
     .type = OPTION_CHOICE,
     .value_name = "KIND",
     .default_value = "all",
     .help = "which files to write",
     .choices = kinds},
    {.name = "no-ui",
     .type = OPTION_FLAG,
     .flags = OPTION_SCRIPTS_ONLY,
     .help = "do not open the workbench afterwards"},
    {0},
};

char *demo_folder(const Settings *settings, Error *error)
{
    if (settings->operands.count == 0)
        return path_in_xdg(XDG_DATA, "demo", error);
    return xstrdup(settings->operands.items[0]);
}

typedef struct {
    Node node;
    uint64_t key, run;
} NoiseNode;

/* The sum of four uniform numbers, scaled to variance 1, is near enough to normal. */
static bool read_noise(const Node *node, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    const NoiseNode *own = (const NoiseNode *)node;
    float *values = out;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(own->key, first + i);
        uint64_t pairs = (bits & 0xFFFF0000FFFF) + (bits >> 16 & 0xFFFF0000FFFF);
        values[i] =
            (float)((int32_t)((uint32_t)pairs + (uint32_t)(pairs >> 32)) - 2 * 0xFFFF) * (1.0F / 37837);
    }
    for (size_t i = 0; own->run && i < count; i++)
        values[i] *= 3 / (3 + (float)((first + i) % own->run));
    return true;
}

/* Values of variance 1. With a `run`, element i belongs to component i % run, and later components are
 * weaker. */
static const Node *demo_noise(const DemoBuilder *demo, uint64_t key, uint64_t run, uint64_t count)
{
    static const NodeType type = {.read = read_noise};
    NoiseNode *own = node_new(demo->step->graph, &type, sizeof *own, NULL, 0);
    *own = (NoiseNode){own->node, key, run};
    own->node.count = count;
    return &own->node;
}

static uint64_t demo_key(const DemoBuilder *demo, const char *name)
{
    return random_key((uint64_t)settings_integer(&demo->step->settings, "seed"), name);
}

/* After a heading, each row is a name, "320x4x3x3" or "scalar", and any diffusers names, between tabs. */
static void read_layout(DemoBuilder *demo, const char *text)
{
    Arena *arena = demo->step->arena;
    bool shrink = !settings_given(&demo->step->settings, "full-size");
    size_t lines = 0;
    for (const char *end = text; (end = strchr(end, '\n')); end++)
        lines++;
    char *rows = arena_printf(arena, "%s", strchr(text, '\n') + 1);
    demo->layout = arena_alloc(arena, lines, sizeof(Tensor));
    while (rows && *rows) {
        char *row = strsep(&rows, "\n");
        Tensor *tensor = &demo->layout[demo->count++];
        *tensor = (Tensor){.name = strsep(&row, "\t"), .dtype = DTYPE_F16};
        for (char *shape = strsep(&row, "\t"); shape && strcmp(shape, "scalar") != 0;) {
            uint64_t size = strtoull(strsep(&shape, "x"), NULL, 10);
            tensor->shape[tensor->rank++] = shrink && size >= SMALLEST_SHRUNK ? size / SHRINK : size;
        }
        tensor_measure(tensor);
    }
}

static bool is_demo_model(const char *path)
{
    TensorFile file;
    Error ignored;
    if (!tensor_file_open(&file, path, &ignored))
        return false;
    bool synthetic = json_get(file.metadata, METADATA_SYNTHETIC) != NULL;
    tensor_file_close(&file);
    return synthetic;
}

/* Adds the result "demo-FAMILY-VARIANT". NULL if that is there from an earlier run. */
static ModelNode *add_result(const DemoBuilder *demo, const char *variant)
{
    char name[96] = "";
    append(name, sizeof name, "demo-%s%s-%s" SAFETENSORS_EXTENSION,
           settings_text(&demo->step->settings, "family"),
           settings_given(&demo->step->settings, "full-size") ? "-full" : "", variant);
    char *path = path_join(demo->step->plan->new_folder, name);
    ModelNode *result = NULL;
    if (settings_given(&demo->step->settings, "force") || !is_demo_model(path)) {
        result = step_add_result(demo->step, cJSON_CreateObject());
        result->path = arena_printf(demo->step->arena, "%s", path);
        metadata_set(result->model.file.metadata, METADATA_SYNTHETIC,
                     "Synthetic: random numbers under real tensor names. It cannot make images.");
    }
    free(path);
    return result;
}

enum {
    VARIANTS = 3
};

/* Variant N is the base noise plus some of noise N. */
static const char *const variants[VARIANTS] = {"base", "painterly", "photo"};

/* As in real fine-tunes, some tensors move more than others, and the VAE not at all. */
static bool add_weights(const DemoBuilder *demo, ModelNode *const *results, const Tensor *tensor,
                        Error *error)
{
    Graph *graph = demo->step->graph;
    bool ids = name_is_position_ids(tensor->name);
    const Node *noise[VARIANTS];
    for (int variant = 0; variant < VARIANTS; variant++) {
        uint64_t key = random_bits(demo_key(demo, tensor->name), (uint64_t)variant);
        noise[variant] = demo_noise(demo, key, 0, tensor->elements);
        Blend blend = {.weight = {DEMO_WEIGHT_SIZE}};
        if (variant && name_part(tensor->name) != PART_VAE)
            blend.weight[variant] = 0.0005 * (double)(1 + key % 8);
        const Node *value = ids ? node_of_memory(graph, clip_position_ids, DTYPE_I64, CLIP_POSITIONS)
                                : node_blend(graph, &blend, noise);
        if (results[variant] &&
            !model_node_add(results[variant], tensor->name, tensor,
                            ids ? DTYPE_I64 : output_dtype(&demo->step->settings, DTYPE_F16), value, error))
            return false;
    }
    return true;
}

/* A base model and two "fine-tunes" of it, written in one pass. */
static bool add_checkpoints(const DemoBuilder *demo, Error *error)
{
    ModelNode *results[VARIANTS];
    for (int variant = 0; variant < VARIANTS; variant++)
        results[variant] = add_result(demo, variants[variant]);
    bool ok = true;
    for (size_t i = 0; ok && i < demo->count; i++)
        ok = add_weights(demo, results, &demo->layout[i], error);
    return ok;
}

typedef struct {
    const char *name, *module, *tags;
    LoraType type;
    bool convolutions, dora;
    uint64_t rank, full_size_rank;
    double focus; /* where along the blocks it is strongest, from 0 to 1 */
} DemoLora;

static const DemoLora styles[] = {
    {"sketch-locon", "networks.lora",
     "{\"5_inkline\": {\"inkline\": 60, \"monochrome\": 52, \"hatching\": 31}}", LORA_PLAIN, true, false, 8,
     32, 0.3},
    {"stained-glass-loha", "lycoris.kohya",
     "{\"8_leadlight\": {\"leadlight\": 45, \"window\": 22, \"backlit\": 17}}", LORA_LOHA, false, false, 4,
     16, 0.6},
    {"tapestry-lokr", "lycoris.kohya",
     "{\"6_loomwork\": {\"loomwork\": 38, \"woven\": 30, \"medieval\": 12}}", LORA_LOKR, false, false, 4, 16,
     0.5},
    {"watercolor-lora", "networks.lora",
     "{\"10_paperwash\": {\"paperwash\": 80, \"landscape\": 41, \"soft light\": 23, \"sky\": 19},"
     " \"4_portraits\": {\"paperwash\": 40, \"portrait\": 40, \"soft light\": 26}}",
     LORA_PLAIN, false, false, 16, 128, 0.75},
    {"woodcut-dora", "lycoris.kohya", "{\"7_blockprint\": {\"blockprint\": 50, \"bold lines\": 33}}",
     LORA_PLAIN, false, true, 8, 16, 0.9},
};

typedef struct {
    const DemoBuilder *demo;
    const DemoLora *style;
    ModelNode *result;
    uint64_t rank;
    MappedName module;
    double size; /* of the module's values */
} DemoLoraBuilder;

static const char *part_name(const DemoLoraBuilder *builder, const char *suffix)
{
    return arena_printf(builder->demo->step->arena, "%s.%s", builder->module.name, suffix);
}

static bool add_value(const DemoLoraBuilder *builder, const char *name, const Tensor *shape,
                      const Node *value, Error *error)
{
    return model_node_add(builder->result, name, shape,
                          output_dtype(&builder->demo->step->settings, DTYPE_F16), value, error);
}

/* `decaying` says that the last axis is the rank. */
static bool add_part(const DemoLoraBuilder *builder, const char *suffix, Tensor shape, bool decaying,
                     Error *error)
{
    const DemoBuilder *demo = builder->demo;
    const char *name = part_name(builder, suffix);
    tensor_measure(&shape);
    const Node *noise =
        demo_noise(demo, demo_key(demo, name) + builder->rank, decaying ? builder->rank : 0, shape.elements);
    return add_value(builder, name, &shape, node_scaled(demo->step->graph, noise, builder->size), error);
}

static bool add_alpha(const DemoLoraBuilder *builder, Error *error)
{
    Step *step = builder->demo->step;
    const float *alpha = arena_copy(step->arena, &(float){(float)builder->rank / 2}, sizeof *alpha);
    return add_value(builder, part_name(builder, "alpha"), &(Tensor){0},
                     node_of_memory(step->graph, alpha, DTYPE_F32, 1), error);
}

static Tensor matrix(uint64_t rows, uint64_t columns)
{
    return (Tensor){.rank = 2, .shape = {rows, columns}};
}

/* Near the norm of the base's rows, as a trained one is. */
static bool add_magnitude(const DemoLoraBuilder *builder, const Tensor *layer, Error *error)
{
    Step *step = builder->demo->step;
    uint64_t rows = layer->shape[0], columns = layer->elements / rows;
    float *norms = arena_alloc(step->arena, rows, sizeof *norms);
    for (size_t i = 0; i < rows; i++)
        norms[i] = (float)(DEMO_WEIGHT_SIZE * sqrt((double)columns));
    return add_value(builder, part_name(builder, "dora_scale"),
                     &(Tensor){.rank = layer->rank, .shape = {rows, 1, 1, 1}},
                     node_of_memory(step->graph, norms, DTYPE_F32, rows), error);
}

static bool add_factors(const DemoLoraBuilder *builder, const Tensor *layer, Error *error)
{
    uint64_t rank = builder->rank, rows = layer->shape[0], columns = layer->elements / rows;
    if (builder->style->type == LORA_LOHA)
        return add_part(builder, "hada_w1_a", matrix(rows, rank), true, error) &&
               add_part(builder, "hada_w1_b", matrix(rank, columns), false, error) &&
               add_part(builder, "hada_w2_a", matrix(rows, rank), true, error) &&
               add_part(builder, "hada_w2_b", matrix(rank, columns), false, error);
    if (builder->style->type == LORA_LOKR)
        return add_part(builder, "lokr_w1", matrix(4, 4), false, error) &&
               add_part(builder, "lokr_w2_a", matrix(rows / 4, rank), true, error) &&
               add_part(builder, "lokr_w2_b", matrix(rank, columns / 4), false, error);
    Tensor up = {.rank = layer->rank, .shape = {rows, rank, 1, 1}}, down = *layer;
    down.shape[0] = rank;
    return add_part(builder, "lora_up.weight", up, true, error) &&
           add_part(builder, "lora_down.weight", down, false, error) &&
           (!builder->style->dora || add_magnitude(builder, layer, error));
}

/* Whether kohya trains the layer. */
static bool is_trained(const DemoLoraBuilder *builder, const Tensor *layer, const MappedName *mapped)
{
    bool unet = starts_with(mapped->name, "unet.");
    return layer->rank >= 2 && (strstr(mapped->name, unet ? ".attentions." : "text_model.encoder.layers.") ||
                                (unet && builder->style->convolutions && strstr(mapped->name, ".resnets.")));
}

static bool add_modules(DemoLoraBuilder *builder, const Tensor *tensor, Error *error)
{
    const Blocks *family = &builder->demo->step->blocks;
    Blocks blocks;
    int block;
    blocks_of_entries(&blocks, family->family, SIZE_FIXED,
                      &(ModelTensor){.key = tensor->name, .part = name_part(tensor->name)}, 1, &block);
    double distance = ((double)block / family->count - builder->style->focus) * 4;
    builder->size = (builder->style->type == LORA_PLAIN ? 0.02 : 0.1) * (0.5 + exp(-distance * distance));
    Naming naming = naming_standard(NAMING_KOHYA, family->family);
    MappedName mapped;
    for (int nth = 0; name_from_key(family->family, tensor->name, nth, &mapped); nth++) {
        Tensor layer = *tensor;
        layer.shape[0] /= mapped.arrangement.of_native.total;
        tensor_measure(&layer);
        if (!is_trained(builder, &layer, &mapped) ||
            !naming_module(&naming, tensor->name, nth, &builder->module))
            continue;

        if (!(add_factors(builder, &layer, error) && add_alpha(builder, error)))
            return false;
    }
    return true;
}

static void describe(const DemoLoraBuilder *builder)
{
    bool xl = builder->demo->step->blocks.family == FAMILY_SDXL;
    const char *const entries[][2] = {
        {"ss_output_name", builder->style->name},
        {"ss_network_module", builder->style->module},
        {"ss_tag_frequency", builder->style->tags},
        {"ss_base_model_version", xl ? "sdxl_base_v1-0" : "sd_v1"},
        {"ss_training_comment", "Nothing was trained: the tags are made up, and the weights are noise."},
        {"modelspec.architecture", xl ? "stable-diffusion-xl-v1-base/lora" : "stable-diffusion-v1/lora"},
        {"modelspec.title", builder->style->name},
    };
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        metadata_set(builder->result->model.file.metadata, entries[i][0], entries[i][1]);
    lora_describe_output(builder->result, &(WrittenModule){builder->rank, (double)builder->rank / 2, false},
                         1, false);
}

/* LoRAs of several types, named as kohya names them, that fit the checkpoints. */
static bool add_loras(const DemoBuilder *demo, Error *error)
{
    bool ok = true, full_size = settings_given(&demo->step->settings, "full-size");
    for (const DemoLora *style = styles; ok && style < styles + COUNT_OF(styles); style++) {
        DemoLoraBuilder builder = {.demo = demo,
                                   .style = style,
                                   .result = add_result(demo, style->name),
                                   .rank = full_size ? style->full_size_rank : style->rank};
        if (!builder.result)
            continue;
        describe(&builder);
        for (size_t i = 0; ok && i < demo->count; i++)
            ok = demo->layout[i].rank < 2 || add_modules(&builder, &demo->layout[i], error);
    }
    return ok;
}

static bool build_demo(Step *step, Error *error)
{
    const Settings *settings = &step->settings;
    DemoBuilder demo = {.step = step};
    bool sdxl = strcmp(settings_text(settings, "family"), "sdxl") == 0;
    blocks_of_family(&step->blocks, sdxl ? FAMILY_SDXL : FAMILY_SD1);
    char *folder = demo_folder(settings, error);
    if (!folder)
        return false;
    step->plan->new_folder = arena_printf(step->arena, "%s", folder);
    free(folder);
    read_layout(&demo, sdxl ? sdxl_layout : sd1_layout);
    const char *only = settings_text(settings, "only");
    return (strcmp(only, "loras") == 0 || add_checkpoints(&demo, error)) &&
           (strcmp(only, "checkpoints") == 0 || add_loras(&demo, error));
}

const Operation demo_operation = {
    .name = "demo",
    .summary = "write synthetic checkpoints and LoRAs, and open the workbench on them",
    .operands = "[DIR]",
    .max_operands = 1,
    .tables = (const Option *const[]){options, device_options, common_options, NULL},
    .build = build_demo,
};
