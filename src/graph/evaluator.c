#include "graph/evaluator.h"

#include "base/memory.h"
#include "compute/cpu.h"
#include "graph/leaves.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct InstructionState {
    void *measured;      /* the node's own state */
    size_t offset;       /* of its slot, for this chunk */
    bool read, uploaded; /* of a leaf, for this chunk */
    bool again, settled; /* it has asked for one more measuring pass; it needs no more */
} InstructionState;

bool evaluator_begin(Evaluator *evaluator, const Program *program, Error *error)
{
    evaluator->program = program;
    evaluator->measured = false;
    evaluator->state_count = program->instruction_count;
    evaluator->states = xcalloc(program->instruction_count, sizeof(InstructionState));
    for (size_t i = 0; i < program->instruction_count; i++) {
        size_t size = program->instructions[i].node->state_size;
        if (size && !(evaluator->states[i].measured = calloc(1, size)))
            return fail_memory(error);
    }
    return true;
}

void evaluator_end(Evaluator *evaluator)
{
    for (size_t i = 0; i < evaluator->state_count; i++)
        free(evaluator->states[i].measured);
    free(evaluator->states);
    arena_free(&evaluator->arena);
    evaluator->states = NULL;
    evaluator->state_count = 0;
}

void evaluator_load(Evaluator *evaluator, uint64_t first, size_t count)
{
    const Program *program = evaluator->program;
    assert(first + count <= program->count &&
           program_buffer_bytes(program, count) <= evaluator->buffer->size);
    evaluator->first = first;
    evaluator->count = count;
    evaluator->next = 0;
    for (size_t i = 0; i < program->instruction_count; i++) {
        const Instruction *instruction = &program->instructions[i];
        InstructionState *state = &evaluator->states[i];
        state->offset = program_slot_offset(instruction, count);
        state->read = state->uploaded = false;
        if (instruction->node->type->read)
            state->offset = leaf_stagger(instruction->node, first, state->offset);
    }
}

static bool read_leaf(Evaluator *evaluator, size_t index, Error *error)
{
    const Node *leaf = evaluator->program->instructions[index].node;
    InstructionState *state = &evaluator->states[index];
    char *out = evaluator->buffer->host + state->offset;
    if (!state->read)
        state->read = evaluator->read_leaf
                          ? evaluator->read_leaf(evaluator->context, leaf, evaluator->count, out, error)
                          : leaf->type->read(leaf, evaluator->first, evaluator->count, out, error);
    return state->read;
}

static View slot_of(const Evaluator *evaluator, char *memory, size_t index)
{
    return (View){memory + evaluator->states[index].offset, evaluator->program->instructions[index].dtype};
}

/* Its packed bytes go to the back end, if it has any for this range. */
static bool decode_leaf(Evaluator *evaluator, size_t index, Error *error)
{
    const Node *leaf = evaluator->program->instructions[index].node;
    InstructionState *state = &evaluator->states[index];
    const Buffer *buffer = evaluator->buffer;
    size_t offset = state->offset + buffer_aligned(evaluator->count * sizeof(float)), size = 0;
    Decode step;
    if (!leaf->type->read_packed || evaluator->read_leaf || state->read)
        return true;
    if (!leaf->type->read_packed(leaf, evaluator->first, evaluator->count, buffer->host + offset,
                                 buffer->device + offset, &step, &size, error))
        return false;
    if (!size)
        return true;
    step.out = slot_of(evaluator, buffer->device, index).data;
    evaluator->backend->upload(evaluator->lane, buffer, offset, size);
    evaluator->backend->decode(evaluator->lane, &step);
    state->uploaded = true;
    state->read = buffer->host == buffer->device;
    return true;
}

bool chunk_input(const Chunk *chunk, size_t index, View *view, Error *error)
{
    Evaluator *evaluator = chunk->evaluator;
    assert(index < chunk->instruction->node->input_count);
    size_t input = chunk->instruction->inputs[index];
    InstructionState *state = &evaluator->states[input];
    *view = slot_of(evaluator, evaluator->buffer->device, input);
    if (evaluator->program->instructions[input].node->type->run || state->uploaded)
        return true;
    if (!decode_leaf(evaluator, input, error))
        return false;
    if (state->uploaded)
        return true;
    if (!read_leaf(evaluator, input, error))
        return false;
    chunk->backend->upload(chunk->lane, evaluator->buffer, state->offset,
                           chunk->count * dtype_size(view->dtype));
    state->uploaded = true;
    return true;
}

bool chunk_inputs(const Chunk *chunk, size_t count, View *views, Error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!chunk_input(chunk, i, &views[i], error))
            return false;
    return true;
}

static Chunk chunk_for(Evaluator *evaluator, size_t index)
{
    const Instruction *instruction = &evaluator->program->instructions[index];
    return (Chunk){.backend = evaluator->backend,
                   .lane = evaluator->lane,
                   .first = evaluator->first,
                   .count = evaluator->count,
                   .target = slot_of(evaluator, evaluator->buffer->device, index),
                   .counted = instruction->counted,
                   .last = instruction->last,
                   .sampled = evaluator->read_leaf != NULL,
                   .state = evaluator->states[index].measured,
                   .scratch = evaluator->scratch,
                   .algebra = evaluator->algebra,
                   .stats = &evaluator->stats,
                   .total = evaluator->program->count,
                   .again = &evaluator->states[index].again,
                   .arena = &evaluator->arena,
                   .evaluator = evaluator,
                   .instruction = instruction};
}

/* Runs what the pass needs, and lets the nodes whose turn it is measure. */
static bool measure_chunk(Evaluator *evaluator, uint32_t pass, Error *error)
{
    const Program *program = evaluator->program;
    for (const ProgramOutput *output = program->outputs; output < program->outputs + program->output_count;
         output++) {
        bool worked = false;
        for (; evaluator->next < output->end; evaluator->next++) {
            const Instruction *instruction = &program->instructions[evaluator->next];
            const NodeType *type = instruction->node->type;
            bool measures = type->access == ACCESS_TWO_PASS && instruction->passes == pass &&
                            !evaluator->states[evaluator->next].settled;
            if (!measures && !(type->run && instruction->passes < pass && pass <= instruction->needed_until))
                continue;
            Chunk chunk = chunk_for(evaluator, evaluator->next);
            if (!(measures ? type->measure : type->run)(instruction->node, &chunk, error))
                return false;
            worked = true;
        }
        if (worked && !evaluator->backend->finish(evaluator->lane, &(NonFiniteCounts){0}, error))
            return false;
    }
    return true;
}

/* Returns whether any node wants the pass repeated. */
static bool end_pass(Evaluator *evaluator, uint32_t pass)
{
    bool again = false;
    for (size_t i = 0; i < evaluator->state_count; i++) {
        InstructionState *state = &evaluator->states[i];
        again |= state->again;
        state->settled = evaluator->program->instructions[i].passes == pass && !state->again;
        state->again = false;
    }
    return again;
}

bool evaluator_measure(Evaluator *evaluator, size_t step, const Progress *progress, Error *error)
{
    const Program *program = evaluator->program;
    for (uint32_t pass = 1; pass <= program->passes;) {
        for (uint64_t first = 0; first < program->count; first += step) {
            evaluator_load(evaluator, first, MIN(step, program->count - first));
            if ((progress && !progress_check(progress, error)) || !measure_chunk(evaluator, pass, error))
                return false;
        }
        if (!end_pass(evaluator, pass))
            pass++;
    }
    evaluator->measured = program->access != ACCESS_WHOLE;
    return true;
}

static bool run_instruction(Evaluator *evaluator, size_t index, Error *error)
{
    const Node *node = evaluator->program->instructions[index].node;
    if (node->type->read)
        return true;
    Chunk chunk = chunk_for(evaluator, index);
    if (chunk.sampled && node->type->change == CHANGE_ADDS)
        return evaluator->run_addition(evaluator->context, node, &chunk, error);
    if (node->type->access == ACCESS_TWO_PASS && !evaluator->measured) {
        memset(chunk.state, 0, node->state_size);
        chunk.total = chunk.count;
        do {
            *chunk.again = false;
            if (!node->type->measure(node, &chunk, error))
                return false;
        } while (*chunk.again);
    }
    return node->type->run(node, &chunk, error);
}

bool evaluator_output(Evaluator *evaluator, size_t index, View *values, NonFiniteCounts *found, Error *error)
{
    const ProgramOutput *output = &evaluator->program->outputs[index];
    evaluator->stats = (ChangeStats){0};
    evaluator->algebra->non_finite = (NonFiniteCounts){0};
    for (; evaluator->next < output->end; evaluator->next++)
        if (!run_instruction(evaluator, evaluator->next, error))
            return false;
    *values = slot_of(evaluator, evaluator->buffer->host, output->instruction);
    const Node *node = evaluator->program->instructions[output->instruction].node;
    if (node->type->read)
        return read_leaf(evaluator, output->instruction, error);
    evaluator->backend->download(evaluator->lane, evaluator->buffer,
                                 evaluator->states[output->instruction].offset,
                                 node_result_bytes(node, evaluator->count, values->dtype));
    non_finite_add(found, &evaluator->algebra->non_finite);
    return evaluator->backend->finish(evaluator->lane, found, error);
}

void *evaluator_state(const Evaluator *evaluator, size_t index)
{
    return evaluator->states[evaluator->program->outputs[index].instruction].measured;
}

View evaluator_values(const Evaluator *evaluator, size_t instruction)
{
    bool there =
        evaluator->program->instructions[instruction].node->type->run || evaluator->states[instruction].read;
    return there ? slot_of(evaluator, evaluator->buffer->host, instruction) : (View){0};
}

bool host_evaluator_begin(HostEvaluator *host, const Program *program, size_t count, Error *error)
{
    Evaluator *evaluator = &host->evaluator;
    evaluator_end(evaluator);
    if (!evaluator->lane) {
        evaluator->backend = host->backend ? host->backend : &cpu_backend;
        if (!(evaluator->lane = evaluator->backend->lane_open(0, error)))
            return false;
        algebra_init(evaluator->algebra = &host->algebra, evaluator->backend, evaluator->lane);
        evaluator->buffer = &host->buffer;
    }
    size_t slots = program_buffer_bytes(program, count),
           size = slots + buffer_aligned(program_scratch_bytes(program, evaluator->backend));
    if (size > host->buffer.size) {
        free(host->buffer.host);
        char *memory = aligned_alloc(BUFFER_ALIGNMENT, size);
        host->buffer = (Buffer){memory, memory, memory ? size : 0};
        if (!memory)
            return fail_memory(error);
    }
    evaluator->scratch = host->buffer.host + slots;
    return evaluator_begin(evaluator, program, error);
}

void host_evaluator_free(HostEvaluator *host)
{
    evaluator_end(&host->evaluator);
    if (host->evaluator.lane) {
        algebra_free(&host->algebra);
        host->evaluator.backend->lane_close(host->evaluator.lane);
    }
    free(host->buffer.host);
    *host = (HostEvaluator){.backend = host->backend};
}
