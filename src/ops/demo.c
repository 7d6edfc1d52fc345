/* demo: a synthetic base model and two "fine-tunes" of it, with the real tensor names and random values. */
#include "ops/demo.h"

#include "base/embed.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "format/metadata.h"
#include "ops/operation.h"
#include "stream/linear.h"

#include <stdlib.h>
#include <string.h>

EMBED_TEXT(sd1_layout, "layouts/sd1.tsv");
EMBED_TEXT(sdxl_layout, "layouts/sdxl.tsv");

enum {
    VARIANTS = 3,
    SHRINK = 16,
    SMALLEST_SHRUNK = 128
};

/* Variant N is the base noise plus some of noise N. */
static const char *const variants[VARIANTS] = {"base", "painterly", "photo"};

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
     .fallback = "sd1",
     .help = "which tensor names to use",
     .choices = families},
    {.name = "full-size",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "real shapes: 2.1 GB or 6.9 GB for each model"},
    {.name = "no-ui", .type = OPTION_FLAG, .help = "do not open the workbench afterwards"},
    {0},
};

typedef struct {
    const Settings *settings;
    Stream *stream;
    int variant_of_sink[VARIANTS];
} Demo;

char *demo_folder(const Settings *settings, Error *error)
{
    if (settings->operands.count == 0)
        return path_in_xdg(XDG_DATA, "demo", error);
    char *folder = strdup(settings->operands.items[0]);
    if (!folder)
        error_set_memory(error);
    return folder;
}

/* The sum of four uniform numbers, scaled to variance 1, is near enough to normal. */
static bool read_noise(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    (void)error;
    float *values = out;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(source->start, first + i);
        uint64_t pairs = (bits & 0xFFFF0000FFFF) + (bits >> 16 & 0xFFFF0000FFFF);
        values[i] =
            (float)((int32_t)((uint32_t)pairs + (uint32_t)(pairs >> 32)) - 2 * 0xFFFF) * (1.0F / 37837);
    }
    return true;
}

static bool add_position_ids(const Demo *demo, const Tensor *tensor, Error *error)
{
    Route route;
    for (size_t sink = 0; sink < demo->stream->sink_count; sink++)
        if (!stream_add_tensor(demo->stream, sink, tensor->name, tensor, DTYPE_I64, &route, error) ||
            !stream_add_copy(demo->stream, source_from_bytes(clip_position_ids), sizeof clip_position_ids,
                             route, error))
            return false;
    return true;
}

static bool add_weights(const Demo *demo, const Tensor *tensor, Error *error)
{
    Stream *stream = demo->stream;
    uint64_t key = random_key((uint64_t)settings_integer(demo->settings, "seed"), tensor->name);
    Route routes[VARIANTS];
    Flow flow = {.count = tensor->elements,
                 .source_count = VARIANTS,
                 .routes = routes,
                 .route_count = stream->sink_count};
    for (int i = 0; i < VARIANTS; i++)
        flow.sources[i] =
            (Source){.read = read_noise, .dtype = DTYPE_F32, .start = random_bits(key, (uint64_t)i)};

    /* As in real fine-tunes, some tensors move more than others, and the VAE not at all. */
    for (size_t sink = 0; sink < stream->sink_count; sink++) {
        int variant = demo->variant_of_sink[sink];
        Blend blend = {.weight = {0.05}};
        if (variant && name_part(tensor->name) != PART_VAE)
            blend.weight[variant] = 0.0005 * (double)(1 + flow.sources[variant].start % 8);
        if (!stream_add_tensor(stream, sink, tensor->name, tensor, output_dtype(demo->settings, DTYPE_F16),
                               &routes[sink], error))
            return false;
        if (!(routes[sink].stages[routes[sink].stage_count++] = stage_blend(&stream->arena, &blend)))
            return fail_memory(error);
    }
    return stream_add_flow(stream, &flow, error);
}

/* A row is a name, a tab, and "320x4x3x3" or "scalar". */
static bool add_row(const Demo *demo, char *row, Error *error)
{
    Tensor tensor = {.name = strsep(&row, "\t"), .dtype = DTYPE_F16};
    bool shrink = !settings_given(demo->settings, "full-size");
    while (row && strcmp(row, "scalar") != 0) {
        uint64_t size = strtoull(strsep(&row, "x"), NULL, 10);
        tensor.shape[tensor.rank++] = shrink && size >= SMALLEST_SHRUNK ? size / SHRINK : size;
    }
    tensor_measure(&tensor);
    return name_is_position_ids(tensor.name) ? add_position_ids(demo, &tensor, error)
                                             : add_weights(demo, &tensor, error);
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

static bool add_sink(Demo *demo, const char *folder, int variant, Error *error)
{
    char name[64] = "";
    append(name, sizeof name, "demo-%s%s-%s" SAFETENSORS_EXTENSION, settings_text(demo->settings, "family"),
           settings_given(demo->settings, "full-size") ? "-full" : "", variants[variant]);
    char *path = path_join(folder, name);
    bool ok = path || fail_memory(error);
    if (ok && (settings_given(demo->settings, "force") || !is_demo_model(path))) {
        cJSON *metadata = cJSON_CreateObject();
        bool labelled =
            metadata_set(metadata, METADATA_SYNTHETIC,
                         "Synthetic: random numbers under real tensor names. It cannot make images.");
        demo->variant_of_sink[demo->stream->sink_count] = variant;
        ok = stream_add_sink(demo->stream, path, json_finish(metadata, labelled), error);
    }
    free(path);
    return ok;
}

static bool plan_demo(const Settings *settings, Plan *plan, Error *error)
{
    Demo demo = {.settings = settings, .stream = &plan->stream};
    bool sdxl = strcmp(settings_text(settings, "family"), "sdxl") == 0;
    blocks_of_family(&plan->blocks, sdxl ? FAMILY_SDXL : FAMILY_SD1);
    char *folder = demo_folder(settings, error);
    if (!folder)
        return false;
    plan->new_folder = arena_printf(&plan->stream.arena, "%s", folder);
    free(folder);
    char *rows = arena_printf(&plan->stream.arena, "%s", strchr(sdxl ? sdxl_layout : sd1_layout, '\n') + 1);
    bool ok = (rows && plan->new_folder) || fail_memory(error);
    for (int variant = 0; ok && variant < VARIANTS; variant++)
        ok = add_sink(&demo, plan->new_folder, variant, error);
    while (ok && plan->stream.sink_count && rows && *rows)
        ok = add_row(&demo, strsep(&rows, "\n"), error);
    return ok;
}

const Operation demo_operation = {
    .name = "demo",
    .summary = "write three synthetic models and open the workbench on them",
    .operands = "[DIR]",
    .max_operands = 1,
    .tables = (const Option *const[]){options, common_options, NULL},
    .plan = plan_demo,
};
