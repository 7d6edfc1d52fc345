/* demo: synthetic checkpoints and LoRAs, with the real tensor names and random values. */
#include "ops/demo/demo.h"

#include "base/embed.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "format/metadata.h"
#include "ops/demo/maker.h"
#include "ops/operation.h"

#include <stdlib.h>
#include <string.h>

EMBED_TEXT(sd1_layout, "layouts/sd1.tsv");
EMBED_TEXT(sdxl_layout, "layouts/sdxl.tsv");

enum {
    SHRINK = 16,
    SMALLEST_SHRUNK = 128
};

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
     .fallback = "sd1",
     .help = "which tensor names to use",
     .choices = families},
    {.name = "full-size",
     .type = OPTION_FLAG,
     .flags = OPTION_STORED,
     .help = "real shapes: 2.1 GB or 6.9 GB for each model"},
    {.name = "only",
     .type = OPTION_CHOICE,
     .value_name = "KIND",
     .fallback = "all",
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
        uint64_t bits = random_bits(source->key, first + i);
        uint64_t pairs = (bits & 0xFFFF0000FFFF) + (bits >> 16 & 0xFFFF0000FFFF);
        values[i] =
            (float)((int32_t)((uint32_t)pairs + (uint32_t)(pairs >> 32)) - 2 * 0xFFFF) * (1.0F / 37837);
    }
    for (size_t i = 0; source->window.run && i < count; i++)
        values[i] *= 3 / (3 + (float)((first + i) % source->window.run));
    return true;
}

Source demo_noise(uint64_t key, uint64_t run)
{
    return (Source){.read = read_noise, .dtype = DTYPE_F32, .key = key, .window.run = run};
}

uint64_t demo_key(const Maker *maker, const char *name)
{
    return random_key((uint64_t)settings_integer(maker->settings, "seed"), name);
}

/* After a heading, each row is a name, "320x4x3x3" or "scalar", and any diffusers names, between tabs. */
static bool read_layout(Maker *maker, const char *text)
{
    Arena *arena = &maker->plan->stream.arena;
    bool shrink = !settings_given(maker->settings, "full-size");
    size_t lines = 0;
    for (const char *end = text; (end = strchr(end, '\n')); end++)
        lines++;
    char *rows = arena_printf(arena, "%s", strchr(text, '\n') + 1);
    if (!rows || !(maker->layout = arena_alloc(arena, lines, sizeof(Tensor))))
        return false;
    while (rows && *rows) {
        char *row = strsep(&rows, "\n");
        Tensor *tensor = &maker->layout[maker->count++];
        *tensor = (Tensor){.name = strsep(&row, "\t"), .dtype = DTYPE_F16};
        for (char *shape = strsep(&row, "\t"); shape && strcmp(shape, "scalar") != 0;) {
            uint64_t size = strtoull(strsep(&shape, "x"), NULL, 10);
            tensor->shape[tensor->rank++] = shrink && size >= SMALLEST_SHRUNK ? size / SHRINK : size;
        }
        tensor_measure(tensor);
    }
    return true;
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

bool demo_add_sink(const Maker *maker, const char *variant, bool *added, Error *error)
{
    char name[96] = "";
    append(name, sizeof name, "demo-%s%s-%s" SAFETENSORS_EXTENSION, settings_text(maker->settings, "family"),
           settings_given(maker->settings, "full-size") ? "-full" : "", variant);
    char *path = path_join(maker->plan->new_folder, name);
    bool ok = path || fail_memory(error);
    *added = ok && (settings_given(maker->settings, "force") || !is_demo_model(path));
    if (*added) {
        cJSON *metadata = cJSON_CreateObject();
        bool labelled =
            metadata_set(metadata, METADATA_SYNTHETIC,
                         "Synthetic: random numbers under real tensor names. It cannot make images.");
        ok = stream_add_sink(&maker->plan->stream, path, json_finish(metadata, labelled), error);
    }
    free(path);
    return ok;
}

static bool plan_demo(const Settings *settings, Plan *plan, Error *error)
{
    Maker maker = {.settings = settings, .plan = plan};
    bool sdxl = strcmp(settings_text(settings, "family"), "sdxl") == 0;
    blocks_of_family(&plan->blocks, sdxl ? FAMILY_SDXL : FAMILY_SD1);
    char *folder = demo_folder(settings, error);
    if (!folder)
        return false;
    plan->new_folder = arena_printf(&plan->stream.arena, "%s", folder);
    free(folder);
    if (!plan->new_folder || !read_layout(&maker, sdxl ? sdxl_layout : sd1_layout))
        return fail_memory(error);
    const char *only = settings_text(settings, "only");
    return (strcmp(only, "loras") == 0 || demo_add_checkpoints(&maker, error)) &&
           (strcmp(only, "checkpoints") == 0 || demo_add_loras(&maker, error));
}

const Operation demo_operation = {
    .name = "demo",
    .summary = "write synthetic checkpoints and LoRAs, and open the workbench on them",
    .operands = "[DIR]",
    .max_operands = 1,
    .tables = (const Option *const[]){options, device_options, common_options, NULL},
    .plan = plan_demo,
};
