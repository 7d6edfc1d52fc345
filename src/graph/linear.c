#include "graph/linear.h"

#include <assert.h>

int blend_lone_input(const Blend *blend)
{
    int lone = -1, used = 0;
    for (int i = 0; i < MAX_TERMS; i++) {
        used += blend->weight[i] != 0;
        if (blend->weight[i] == 1)
            lone = i;
    }
    return used == 1 ? lone : -1;
}

typedef struct {
    Node node;
    Blend blend;
} BlendNode;

static bool run_blend(const Node *node, const Chunk *chunk, Error *error)
{
    const Blend *blend = &((const BlendNode *)node)->blend;
    Combine step = {chunk->count, (int)node->input_count, blend->difference, .out = chunk->target,
                    .counted = chunk->counted};
    for (int i = 0; i < MAX_TERMS; i++)
        step.weight[i] = blend->weight[i];
    if (!chunk_inputs(chunk, node->input_count, step.in, error))
        return false;
    chunk->backend->combine(chunk->lane, &step);
    return true;
}

static const NodeType blend_type = {.run = run_blend, .change = CHANGE_BLENDS},
                      scale_type = {.run = run_blend};

static const Node *blend_of_type(Graph *graph, const NodeType *type, const Blend *blend,
                                 const Node *const *inputs)
{
    if (blend_lone_input(blend) >= 0)
        return inputs[blend_lone_input(blend)];
    const Node *used[MAX_TERMS];
    Blend terms = {0};
    size_t count = 0;
    for (int i = 0; i < MAX_TERMS; i++) {
        if (blend->weight[i] != 0) {
            used[count] = inputs[i];
            terms.weight[count++] = blend->weight[i];
        }
    }
    assert(count > 0);
    terms.difference = blend->difference && count == MAX_TERMS;
    BlendNode *own = node_new(graph, type, sizeof *own, used, count);
    own->blend = terms;
    return &own->node;
}

const Node *node_blend(Graph *graph, const Blend *blend, const Node *const *inputs)
{
    return blend_of_type(graph, &blend_type, blend, inputs);
}

const Blend *node_as_blend(const Node *node)
{
    return node->type->run == run_blend ? &((const BlendNode *)node)->blend : NULL;
}

const Node *node_scaled(Graph *graph, const Node *input, double factor)
{
    return blend_of_type(graph, &scale_type, &(Blend){.weight = {factor}}, (const Node *[MAX_TERMS]){input});
}

static bool run_clip(const Node *node, const Chunk *chunk, Error *error)
{
    View in[3];
    if (!chunk_inputs(chunk, node->input_count, in, error))
        return false;
    chunk->backend->clip(chunk->lane,
                         &(Clip){chunk->count, in[0], {in[1], in[2]}, chunk->target, chunk->counted});
    return true;
}

static const NodeType clip_type = {.run = run_clip};

bool node_is_clip(const Node *node)
{
    return node->type == &clip_type;
}

const Node *node_clip(Graph *graph, const Node *value, const Node *one_bound, const Node *other_bound)
{
    if (value == one_bound || value == other_bound)
        return value;
    return node_new(graph, &clip_type, sizeof(Node), (const Node *[]){value, one_bound, other_bound}, 3);
}
