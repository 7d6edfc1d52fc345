#include "graph/program.h"

#include "base/array.h"
#include "base/memory.h"
#include "graph/leaves.h"
#include "graph/rounding.h"

#include <assert.h>
#include <stdlib.h>

/* What only the compiler needs to know of an instruction. */
typedef struct {
    Instruction instruction;
    const Node *stands_for;
    uint32_t free_from; /* the first instruction that may take over its slot */
    uint32_t successor; /* the one that has, or 0 */
} Compiled;

typedef struct {
    Compiled *items;
    size_t count;
    Arena *arena;
} Compiler;

static size_t inputs_of(const Instruction *instruction)
{
    return instruction->node->type->run ? instruction->node->input_count : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a recipe's steps are limited */
static uint32_t compile_node(Compiler *compiler, const Node *wanted)
{
    for (size_t i = 0; i < compiler->count; i++)
        if (compiler->items[i].stands_for == wanted)
            return (uint32_t)i;
    /* A kernel rounds to the nearest value as it writes, so that takes no instruction of its own. */
    Instruction instruction = {rounding_nearest_of(wanted), .dtype = wanted->dtype,
                               .counted = node_is_rounding(wanted)};
    uint32_t *inputs = arena_alloc(compiler->arena, inputs_of(&instruction), sizeof *inputs);
    for (size_t i = 0; i < inputs_of(&instruction); i++) {
        inputs[i] = compile_node(compiler, instruction.node->inputs[i]);
        instruction.passes = MAX(instruction.passes, compiler->items[inputs[i]].instruction.passes);
    }
    instruction.inputs = inputs;
    instruction.passes += instruction.node->type->access == ACCESS_TWO_PASS;
    ARRAY_GROW(compiler->items, compiler->count);
    compiler->items[compiler->count] = (Compiled){instruction, .stands_for = wanted};
    return (uint32_t)compiler->count++;
}

/* A computed slot is free after its last reader. A leaf's is kept to the end of that reader's output, when
 * the lane has been waited for, since a GPU uploads from it in its own time. */
static void find_last_readers(Compiled *items, const Program *program)
{
    uint32_t index = 0;
    for (const ProgramOutput *output = program->outputs; output < program->outputs + program->output_count;
         output++) {
        for (; index < output->end; index++) {
            for (size_t i = 0; i < inputs_of(&items[index].instruction); i++) {
                Compiled *input = &items[items[index].instruction.inputs[i]];
                bool kept = input->instruction.node->type->read || input->instruction.counted;
                input->free_from = kept ? output->end : index + 1;
            }
        }
        items[output->instruction].free_from = output->end;
    }
}

static size_t width_of(const Instruction *instruction)
{
    return dtype_size(instruction->dtype) + instruction->node->spare;
}

static void assign_slots(Compiled *items, Program *program)
{
    for (uint32_t index = 0; index < program->instruction_count; index++) {
        Instruction *instruction = &items[index].instruction;
        size_t size = width_of(instruction);
        Compiled *before = items;
        while (before < items + index &&
               (before->successor || before->free_from > index || width_of(&before->instruction) != size))
            before++;
        bool reused = before < items + index;
        instruction->slot = reused ? before->instruction.slot : program->width;
        program->width += reused ? 0 : (uint32_t)size;
        before->successor = reused ? index : 0;
    }
}

static uint64_t common_multiple(uint64_t a, uint64_t b)
{
    uint64_t divisor = a;
    for (uint64_t rest = b, next; rest; divisor = rest, rest = next)
        next = divisor % rest;
    return b ? a / divisor * b : a;
}

static void sum_up(Compiled *items, Program *program)
{
    for (size_t index = program->instruction_count; index-- > 0;) {
        const Instruction *instruction = &items[index].instruction;
        const Node *node = instruction->node;
        uint32_t until =
            MAX(instruction->needed_until, node->type->access == ACCESS_TWO_PASS ? instruction->passes : 0);
        for (size_t i = 0; i < inputs_of(instruction); i++) {
            Instruction *input = &items[instruction->inputs[i]].instruction;
            input->needed_until = MAX(input->needed_until, until);
            input->last |= instruction->last && node_is_rounding(node) && !input->counted;
        }
        program->row = common_multiple(program->row, node->row);
        program->tile = common_multiple(program->tile, node->tile ? node->tile : node->row);
        program->access = MAX(program->access, node->type->access);
        /* Each worker that read such a leaf would compute the same tiles for itself. */
        program->one_worker |= node->type->access != ACCESS_CHUNK || (node->type->read && node->coarse);
        program->passes = MAX(program->passes, instruction->passes);
        program->instructions[index] = *instruction;
    }
    if (program->access == ACCESS_WHOLE)
        program->passes = 0;
}

Program program_compile(const Node *const *outputs, size_t count, Arena *arena)
{
    assert(count > 0);
    Compiler compiler = {.arena = arena};
    Program program = {.outputs = arena_alloc(arena, count, sizeof(ProgramOutput)),
                       .output_count = count,
                       .count = outputs[0]->count,
                       .row = 1,
                       .tile = 1};
    for (size_t i = 0; i < count; i++) {
        assert(outputs[i]->count == program.count);
        uint32_t index = compile_node(&compiler, outputs[i]);
        program.outputs[i] = (ProgramOutput){index, (uint32_t)compiler.count};
        compiler.items[index].instruction.last = true;
    }
    program.instruction_count = compiler.count;
    program.instructions = arena_alloc(arena, compiler.count, sizeof(Instruction));
    find_last_readers(compiler.items, &program);
    assign_slots(compiler.items, &program);
    sum_up(compiler.items, &program);
    free(compiler.items);
    return program;
}

size_t program_buffer_bytes(const Program *program, size_t count)
{
    return program->width * buffer_aligned(count + LEAF_STAGGER);
}

size_t program_slot_offset(const Instruction *instruction, size_t count)
{
    return instruction->slot * buffer_aligned(count + LEAF_STAGGER);
}

size_t program_scratch_bytes(const Program *program, const Backend *backend)
{
    size_t bytes = 0;
    for (size_t i = 0; i < program->instruction_count; i++) {
        const Node *node = program->instructions[i].node;
        bytes = MAX(bytes, node->type->scratch ? node->type->scratch(node, backend) : 0);
    }
    return bytes;
}

bool program_needs(const Program *program, unsigned library)
{
    for (size_t i = 0; i < program->instruction_count; i++)
        if (program->instructions[i].node->type->needs & library)
            return true;
    return false;
}
