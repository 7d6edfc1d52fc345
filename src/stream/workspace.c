#include "stream/workspace.h"

static size_t add_slot(Slots *slots, size_t count, size_t element_size)
{
    size_t offset = slots->size;
    slots->size += buffer_aligned(count * element_size);
    return offset;
}

Slots slots_for(const Stream *stream, const Flow *flow, size_t count)
{
    Slots slots = {.between_dtype = DTYPE_F32};
    for (int i = 0; i < flow->source_count; i++) {
        slots.source[i] = add_slot(&slots, count + SOURCE_STAGGER, dtype_size(flow->sources[i].dtype));
        if (flow->sources[i].dtype == DTYPE_F64)
            slots.between_dtype = DTYPE_F64;
    }
    size_t widest = 0;
    int stages = 0;
    for (size_t i = 0; i < flow->route_count; i++) {
        Dtype unit = stream_unit(stream_target(stream, &flow->routes[i])->dtype);
        widest = GREATER(widest, dtype_size(unit));
        stages = GREATER(stages, flow->routes[i].stage_count);
        if (unit == DTYPE_F64)
            slots.between_dtype = DTYPE_F64;
    }
    for (int i = 0; i < LESSER(stages - 1, 2); i++)
        slots.between[i] = add_slot(&slots, count, dtype_size(slots.between_dtype));
    slots.out = add_slot(&slots, stages ? count : 0, widest);
    return slots;
}

void workspace_load(Workspace *workspace, const Flow *flow, uint64_t first, size_t count)
{
    workspace->flow = flow;
    workspace->first = first;
    workspace->count = count;
    workspace->slots = slots_for(workspace->stream, flow, count);
    for (int i = 0; i < flow->source_count; i++) {
        workspace->slots.source[i] = source_stagger(&flow->sources[i], first, workspace->slots.source[i]);
        workspace->read[i] = workspace->uploaded[i] = false;
    }
}

static bool read_source(Workspace *workspace, int index, Error *error)
{
    const Source *source = &workspace->flow->sources[index];
    char *out = workspace->buffer->host + workspace->slots.source[index];
    if (!workspace->read[index])
        workspace->read[index] = source->read(source, workspace->first, workspace->count, out, error);
    return workspace->read[index];
}

bool chunk_source(const Chunk *chunk, int index, View *view, Error *error)
{
    Workspace *workspace = chunk->workspace;
    if (!workspace) {
        *view = chunk->given[index];
        return true;
    }
    index += chunk->source_shift[index];
    if (!read_source(workspace, index, error))
        return false;
    size_t offset = workspace->slots.source[index];
    *view = (View){workspace->buffer->device + offset, workspace->flow->sources[index].dtype};
    if (!workspace->uploaded[index])
        chunk->backend->upload(chunk->lane, workspace->buffer, offset,
                               chunk->count * dtype_size(view->dtype));
    workspace->uploaded[index] = true;
    return true;
}

bool chunk_sources(const Chunk *chunk, int count, View *views, Error *error)
{
    for (int i = 0; i < count; i++)
        if (!chunk_source(chunk, i, &views[i], error))
            return false;
    return true;
}

static View target_of(const Workspace *workspace, const Route *route, int stage)
{
    const Slots *slots = &workspace->slots;
    if (stage == route->stage_count - 1)
        return (View){workspace->buffer->device + slots->out, stream_target(workspace->stream, route)->dtype};
    return (View){workspace->buffer->device + slots->between[stage % 2], slots->between_dtype};
}

static Chunk chunk_for(Workspace *workspace, const Route *route, void *const *states, int stage)
{
    return (Chunk){
        .backend = workspace->backend,
        .lane = workspace->lane,
        .first = workspace->first,
        .count = workspace->count,
        .value = stage ? target_of(workspace, route, stage - 1) : (View){0},
        .target = target_of(workspace, route, stage),
        .last = stage == route->stage_count - 1,
        .state = states ? states[stage] : NULL,
        .scratch = workspace->scratch,
        .algebra = workspace->algebra,
        .effect = &workspace->effect,
        .workspace = workspace,
        .source_shift = route->source_shift,
    };
}

static bool run_stages(Workspace *workspace, const Route *route, void *const *states, int end, Error *error)
{
    for (int i = 0; i < end; i++) {
        Chunk chunk = chunk_for(workspace, route, states, i);
        if (!route->stages[i]->run(route->stages[i], &chunk, error))
            return false;
    }
    return true;
}

bool workspace_survey(Workspace *workspace, const Route *route, void *const *states, int surveyor,
                      Error *error)
{
    const Stage *stage = route->stages[surveyor];
    Chunk chunk = chunk_for(workspace, route, states, surveyor);
    return run_stages(workspace, route, states, surveyor, error) && stage->survey(stage, &chunk, error) &&
           workspace->backend->finish(workspace->lane, &(Tally){0}, error);
}

/* A copy never visits the device. */
static bool copy_source(Workspace *workspace, int index, const void **bytes, Tally *tally, Error *error)
{
    if (!read_source(workspace, index, error))
        return false;
    View view = {workspace->buffer->host + workspace->slots.source[index],
                 workspace->flow->sources[index].dtype};
    if (dtype_is_computed(view.dtype))
        workspace->host_kernels->survey(view, 0, workspace->count, tally);
    *bytes = view.data;
    return true;
}

bool workspace_run(Workspace *workspace, const Route *route, void *const *states, const void **bytes,
                   Tally *tally, Error *error)
{
    workspace->effect = (Effect){0};
    workspace->algebra->tally = (Tally){0};
    if (route->stage_count == 0)
        return copy_source(workspace, route->source_shift[0], bytes, tally, error);
    if (!run_stages(workspace, route, states, route->stage_count, error))
        return false;
    size_t size = workspace->count * dtype_size(stream_target(workspace->stream, route)->dtype);
    workspace->backend->download(workspace->lane, workspace->buffer, workspace->slots.out, size);
    *bytes = workspace->buffer->host + workspace->slots.out;
    tally_add(tally, &workspace->algebra->tally);
    return workspace->backend->finish(workspace->lane, tally, error);
}
