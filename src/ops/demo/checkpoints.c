/* A synthetic base model and two "fine-tunes" of it, written in one pass. */
#include "ops/demo/maker.h"

#include "base/random.h"
#include "ops/operation.h"
#include "stream/linear.h"

enum {
    VARIANTS = 3
};

/* Variant N is the base noise plus some of noise N. */
static const char *const variants[VARIANTS] = {"base", "painterly", "photo"};

static bool add_position_ids(Stream *stream, const Tensor *tensor, Error *error)
{
    Route route;
    for (size_t sink = 0; sink < stream->sink_count; sink++)
        if (!stream_add_tensor(stream, sink, tensor->name, tensor, DTYPE_I64, &route, error) ||
            !stream_add_copy(stream, source_from_memory(clip_position_ids, DTYPE_U8),
                             sizeof clip_position_ids, route, error))
            return false;
    return true;
}

static bool add_weights(const Maker *maker, const int *variant_of_sink, const Tensor *tensor, Error *error)
{
    Stream *stream = &maker->plan->stream;
    Route routes[VARIANTS];
    Flow flow = {.count = tensor->elements,
                 .source_count = VARIANTS,
                 .routes = routes,
                 .route_count = stream->sink_count};
    for (int i = 0; i < VARIANTS; i++)
        flow.sources[i] = demo_noise(random_bits(demo_key(maker, tensor->name), (uint64_t)i), 0);

    /* As in real fine-tunes, some tensors move more than others, and the VAE not at all. */
    for (size_t sink = 0; sink < stream->sink_count; sink++) {
        int variant = variant_of_sink[sink];
        Blend blend = {.weight = {DEMO_WEIGHT_SIZE}};
        if (variant && name_part(tensor->name) != PART_VAE)
            blend.weight[variant] = 0.0005 * (double)(1 + flow.sources[variant].key % 8);
        if (!stream_add_tensor(stream, sink, tensor->name, tensor, output_dtype(maker->settings, DTYPE_F16),
                               &routes[sink], error))
            return false;
        if (!(routes[sink].stages[routes[sink].stage_count++] = stage_blend(&stream->arena, &blend)))
            return fail_memory(error);
    }
    return stream_add_flow(stream, &flow, error);
}

/* These are the first sinks. */
bool demo_add_checkpoints(const Maker *maker, Error *error)
{
    Stream *stream = &maker->plan->stream;
    int variant_of_sink[VARIANTS] = {0};
    bool ok = true, added;
    for (int variant = 0; ok && variant < VARIANTS; variant++) {
        variant_of_sink[stream->sink_count] = variant;
        ok = demo_add_sink(maker, variants[variant], &added, error);
    }
    for (const Tensor *tensor = maker->layout;
         ok && stream->sink_count && tensor < maker->layout + maker->count; tensor++)
        ok = name_is_position_ids(tensor->name) ? add_position_ids(stream, tensor, error)
                                                : add_weights(maker, variant_of_sink, tensor, error);
    return ok;
}
