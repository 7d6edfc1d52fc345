/* Synthetic LoRAs of several types, named as kohya names them, that fit the demo's checkpoints. */
#include "ops/demo/maker.h"

#include "base/text.h"
#include "format/metadata.h"
#include "model/lora/naming.h"
#include "ops/lora/header.h"
#include "ops/operation.h"
#include "stream/linear.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *name, *module, *tags;
    LoraType type;
    bool convolutions, dora;
    uint64_t rank, full_size_rank;
    double focus; /* where along the blocks it is strongest, from 0 to 1 */
} Style;

static const Style styles[] = {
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
    const Maker *maker;
    const Style *style;
    Stream *stream;
    uint64_t rank;
    Alias module;
    double size; /* of the module's values */
} Author;

/* `decaying` says that the last axis is the rank. */
static bool add_part(const Author *author, const char *suffix, Tensor shape, bool decaying, Error *error)
{
    Stream *stream = author->stream;
    const char *name = arena_printf(&stream->arena, "%s.%s", author->module.name, suffix);
    Route route;
    if (!stream_add_tensor(stream, stream->sink_count - 1, name, &shape,
                           output_dtype(author->maker->settings, DTYPE_F16), &route, error))
        return false;
    if (!(route.stages[route.stage_count++] =
              stage_blend(&stream->arena, &(Blend){.weight = {author->size}})))
        return fail_memory(error);
    Flow flow = {
        .count = stream_target(stream, &route)->elements,
        .sources = {demo_noise(demo_key(author->maker, name) + author->rank, decaying ? author->rank : 0)},
        .source_count = 1,
        .routes = &route,
        .route_count = 1};
    return stream_add_flow(stream, &flow, error);
}

static bool add_alpha(const Author *author, Error *error)
{
    Stream *stream = author->stream;
    const float *alpha = arena_copy(&stream->arena, &(float){(float)author->rank / 2}, sizeof *alpha);
    Route route;
    return (alpha || fail_memory(error)) &&
           stream_add_tensor(stream, stream->sink_count - 1,
                             arena_printf(&stream->arena, "%s.alpha", author->module.name), &(Tensor){0},
                             output_dtype(author->maker->settings, DTYPE_F16), &route, error) &&
           stream_add_copy(stream, source_from_memory(alpha, DTYPE_F32), 1, route, error);
}

static Tensor matrix(uint64_t rows, uint64_t columns)
{
    return (Tensor){.rank = 2, .shape = {rows, columns}};
}

/* Near the norm of the base's rows, as a trained one is. */
static bool add_magnitude(const Author *author, const Tensor *layer, Error *error)
{
    Stream *stream = author->stream;
    uint64_t rows = layer->shape[0], columns = layer->elements / rows;
    float *norms = arena_alloc(&stream->arena, rows, sizeof *norms);
    for (size_t i = 0; norms && i < rows; i++)
        norms[i] = (float)(DEMO_WEIGHT_SIZE * sqrt((double)columns));
    Route route;
    return (norms || fail_memory(error)) &&
           stream_add_tensor(stream, stream->sink_count - 1,
                             arena_printf(&stream->arena, "%s.dora_scale", author->module.name),
                             &(Tensor){.rank = layer->rank, .shape = {rows, 1, 1, 1}},
                             output_dtype(author->maker->settings, DTYPE_F16), &route, error) &&
           stream_add_copy(stream, source_from_memory(norms, DTYPE_F32), rows, route, error);
}

static bool add_factors(const Author *author, const Tensor *layer, Error *error)
{
    uint64_t rank = author->rank, rows = layer->shape[0], columns = layer->elements / rows;
    if (author->style->type == LORA_LOHA)
        return add_part(author, "hada_w1_a", matrix(rows, rank), true, error) &&
               add_part(author, "hada_w1_b", matrix(rank, columns), false, error) &&
               add_part(author, "hada_w2_a", matrix(rows, rank), true, error) &&
               add_part(author, "hada_w2_b", matrix(rank, columns), false, error);
    if (author->style->type == LORA_LOKR)
        return add_part(author, "lokr_w1", matrix(4, 4), false, error) &&
               add_part(author, "lokr_w2_a", matrix(rows / 4, rank), true, error) &&
               add_part(author, "lokr_w2_b", matrix(rank, columns / 4), false, error);
    Tensor up = {.rank = layer->rank, .shape = {rows, rank, 1, 1}}, down = *layer;
    down.shape[0] = rank;
    return add_part(author, "lora_up.weight", up, true, error) &&
           add_part(author, "lora_down.weight", down, false, error) &&
           (!author->style->dora || add_magnitude(author, layer, error));
}

/* Whether kohya trains the layer. */
static bool is_trained(const Author *author, const Tensor *layer, const Alias *alias)
{
    bool unet = starts_with(alias->name, "unet.");
    return layer->rank >= 2 && (strstr(alias->name, unet ? ".attentions." : "text_model.encoder.layers.") ||
                                (unet && author->style->convolutions && strstr(alias->name, ".resnets.")));
}

static bool add_modules(Author *author, const Tensor *tensor, Error *error)
{
    const Blocks *family = &author->maker->plan->blocks;
    Blocks blocks;
    int block;
    if (!blocks_of_entries(&blocks, family->family, &(Entry){tensor->name, NULL, name_part(tensor->name)}, 1,
                           &block))
        return fail_memory(error);
    double distance = ((double)block / family->count - author->style->focus) * 4;
    author->size = (author->style->type == LORA_PLAIN ? 0.02 : 0.1) * (0.5 + exp(-distance * distance));
    Naming naming = naming_standard(NAMING_KOHYA, family->family);
    Alias alias;
    for (int piece = 0; alias_in_diffusers(family->family, tensor->name, piece, &alias); piece++) {
        Tensor layer = *tensor;
        layer.shape[0] /= alias.portion == PORTION_WHOLE ? 1 : 3;
        tensor_measure(&layer);
        if (!is_trained(author, &layer, &alias) ||
            !naming_module(&naming, tensor->name, piece, &author->module))
            continue;

        if (!(add_factors(author, &layer, error) && add_alpha(author, error)))
            return false;
    }
    return true;
}

static bool describe(const Author *author)
{
    bool xl = author->maker->plan->blocks.family == FAMILY_SDXL;
    Sink *sink = &author->stream->sinks[author->stream->sink_count - 1];
    const char *const entries[][2] = {
        {"ss_output_name", author->style->name},
        {"ss_network_module", author->style->module},
        {"ss_tag_frequency", author->style->tags},
        {"ss_base_model_version", xl ? "sdxl_base_v1-0" : "sd_v1"},
        {"ss_training_comment", "Nothing was trained: the tags are made up, and the weights are noise."},
        {"modelspec.architecture", xl ? "stable-diffusion-xl-v1-base/lora" : "stable-diffusion-v1/lora"},
        {"modelspec.title", author->style->name},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(entries); i++)
        ok = metadata_set(sink->metadata, entries[i][0], entries[i][1]);
    return ok && lora_describe_output(sink, &(WrittenModule){author->rank, (double)author->rank / 2, false},
                                      1, false);
}

bool demo_add_loras(const Maker *maker, Error *error)
{
    bool ok = true, added, full_size = settings_given(maker->settings, "full-size");
    for (const Style *style = styles; ok && style < styles + COUNT_OF(styles); style++) {
        Author author = {.maker = maker,
                         .style = style,
                         .stream = &maker->plan->stream,
                         .rank = full_size ? style->full_size_rank : style->rank};
        ok = demo_add_sink(maker, style->name, &added, error) &&
             (!added || describe(&author) || fail_memory(error));
        for (size_t i = 0; ok && added && i < maker->count; i++)
            ok = maker->layout[i].rank < 2 || add_modules(&author, &maker->layout[i], error);
    }
    return ok;
}
