/* Turns the decision about one tensor into flows. */
#include "base/path.h"
#include "base/text.h"
#include "ops/merge/merger.h"

#include <string.h>

/* LoRAs come last, since --clip would take back what they add. */
static bool add_flow(Merger *merger, const Layer *layer, Flow *flow, Error *error)
{
    return (!layer || bake_add_stage(merger->plan, layer, flow, flow->routes, error)) &&
           stream_add_flow(&merger->plan->stream, flow, error);
}

static bool add_lone(Merger *merger, const char *key, Source source, uint64_t count, Route route,
                     Error *error)
{
    const Layer *layer = bake_find(&merger->bake, key);
    Flow flow = {.count = count, .sources = {source}, .source_count = 1, .routes = &route, .route_count = 1};
    return layer ? add_flow(merger, layer, &flow, error)
                 : stream_add_copy(&merger->plan->stream, source, count, route, error);
}

bool merger_add_copy(Merger *merger, const char *name, const Model *from, const Entry *entry, Dtype kept,
                     Error *error)
{
    Stream *stream = &merger->plan->stream;
    const Tensor *tensor = entry->tensor;
    bool castable = dtype_is_computed(tensor->dtype) && dtype_is_computed(kept);
    bool is_setting =
        entry->part == PART_SCHEDULE || entry->part == PART_MARKER || (from->lora && tensor->elements == 1);
    Dtype dtype = (is_setting ? output_dtype_of_setting : output_dtype)(merger->settings,
                                                                        castable ? kept : tensor->dtype);
    Route route;
    return stream_add_tensor(stream, 0, name, tensor, dtype, &route, error) &&
           add_lone(merger, name, source_from_file(&from->file, tensor, (Window){0}), stream_length(tensor),
                    route, error);
}

bool merger_add_position_ids(Merger *merger, const Model *from, const Entry *entry, Error *error)
{
    const Tensor *tensor = entry->tensor;
    if (tensor->elements != CLIP_POSITIONS)
        return merger_add_copy(merger, entry->key, from, entry, tensor->dtype, error);

    Stream *stream = &merger->plan->stream;
    int64_t stored[CLIP_POSITIONS];
    if (tensor->dtype == DTYPE_I64 && !tensor_read(&from->file, tensor, 0, stored, sizeof stored, error))
        return false;
    if (tensor->dtype != DTYPE_I64 || memcmp(stored, clip_position_ids, sizeof stored) != 0)
        lines_add(&merger->plan->warnings, "repaired position_ids: in %s, %s was not I64 0..76",
                  path_name(from->file.path), tensor->name);
    Route route;
    return stream_add_tensor(stream, 0, entry->key, tensor, DTYPE_I64, &route, error) &&
           stream_add_copy(stream, source_from_memory(clip_position_ids, DTYPE_U8), sizeof stored, route,
                           error);
}

static const Stage *stage_of_method(Merger *merger, const Merging *merging)
{
    const Method *method = merger->mix.method;
    Plan *plan = merger->plan;
    if (method->stage->reach == REACH_WHOLE) {
        plan->needs |= method->stage->filters ? NEEDS_TRANSFORMS : 0;
        plan->stream.memory_budget = WHOLE_FLOWS_BUDGET;
    }
    return arena_copy(&plan->stream.arena, &(MethodStage){*method->stage, *merging}, sizeof(MethodStage));
}

/* Merges `count` elements, each input's through its own window. */
static bool blend_windows(Merger *merger, const Entry *const *entries, const Window *windows, uint64_t count,
                          int block, Route route, Error *error)
{
    Stream *stream = &merger->plan->stream;
    const Mix *mix = &merger->mix;
    Flow flow = {.count = count, .source_count = merger->count, .routes = &route, .route_count = 1};
    for (int i = 0; i < merger->count; i++)
        flow.sources[i] = merger_source(merger, i, entries[i], windows[i]);
    Merging merging = mix_merging(mix, entries[0], block, flow.sources, count);
    Blend blend;
    bool linear = method_blend(mix->method, &merging, &blend);
    if (!linear && mix->method->stage->reach == REACH_WHOLE && count > INT32_MAX)
        return fail(error, "%.200s is over %s's limit of 2^31 values", entries[0]->key,
                    mix->method->choice.name);

    /* A copy of A or B is already between the two. */
    int lone = linear ? blend_lone_source(&blend) : -1;
    bool copied = lone >= 0 && (lone < 2 || !mix->clip);
    for (int i = 0; i < merger->count; i++)
        if (!copied || i == lone)
            merger_note_reading(merger, i, entries[i]);
    if (copied)
        return add_lone(merger, entries[0]->key, flow.sources[lone], count, route, error);
    if (!(route.stages[route.stage_count++] =
              linear ? stage_blend(&stream->arena, &blend) : stage_of_method(merger, &merging)))
        return fail_memory(error);
    if (mix->clip)
        route.stages[route.stage_count++] = &stage_clip;
    return add_flow(merger, bake_find(&merger->bake, entries[0]->key), &flow, error);
}

/* In each row the channels that all inputs have are blended, and the rest come from the wide input. */
static bool blend_shared_channels(Merger *merger, const Entry *const *entries, int wide, int block,
                                  Route route, Error *error)
{
    const Tensor *widest = entries[wide]->tensor;
    uint64_t rows = widest->shape[0], kernel = widest->shape[2] * widest->shape[3];
    uint64_t shared = PLAIN_CHANNELS * kernel, width = widest->shape[1] * kernel;
    Window windows[MAX_TERMS] = {0};
    for (int i = 0; i < merger->count; i++)
        windows[i] = (Window){.run = shared, .stride = entries[i]->tensor->shape[1] * kernel};
    route.window = windows[wide];
    if (!blend_windows(merger, entries, windows, rows * shared, block, route, error))
        return false;

    route.window = (Window){.first = shared, .run = width - shared, .stride = width};
    Source rest = source_from_file(&merger->models[wide]->file, widest, route.window);
    merger->widened |= wide != 0;
    return stream_add_copy(&merger->plan->stream, rest, rows * route.window.run, route, error);
}

bool merger_add_blend(Merger *merger, const Entry *const *entries, int block, Error *error)
{
    int wide = 0;
    bool alike = true;
    for (int i = 1; i < merger->count; i++) {
        alike &= entries[i]->tensor->elements == entries[0]->tensor->elements;
        if (entries[i]->tensor->elements > entries[wide]->tensor->elements)
            wide = i;
    }
    const Tensor *shape = entries[wide]->tensor;
    Dtype dtype = output_dtype(merger->settings, model_kept_dtype(merger->models[0], entries[0]->tensor));
    int rule = rules_find(&merger->mix.rules, block, LIST(entries[0]->key));
    if (rule != NO_RULE)
        merger->rule_uses[rule]++;
    Route route;
    if (!stream_add_tensor(&merger->plan->stream, 0, entries[0]->key, shape, dtype, &route, error))
        return false;
    return alike
               ? blend_windows(merger, entries, (Window[MAX_TERMS]){0}, shape->elements, block, route, error)
               : blend_shared_channels(merger, entries, wide, block, route, error);
}
