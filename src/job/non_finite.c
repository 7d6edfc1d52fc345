/* Reports the NaNs, infinities and overflows that a job wrote, and refuses those that it caused. */
#include "job/internal.h"

#include "base/path.h"
#include "compute/cpu.h"
#include "graph/leaves.h"
#include "graph/pass.h"

#include <inttypes.h>

enum {
    NAMED_TENSORS = 8
};

static void describe_counts(const NonFiniteCounts *non_finite, bool saturates, char *text, size_t size)
{
    const uint64_t counts[] = {non_finite->nan, non_finite->inf, non_finite->overflow};
    const char *const labels[] = {"NaN", saturates ? "Inf cut down to 448" : "Inf",
                                  saturates ? "overflows cut down to 448" : "overflowed to Inf"};
    *text = '\0';
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i])
            append(text, size, "%s%" PRIu64 " %s", *text ? ", " : "", counts[i], labels[i]);
}

void non_finite_report(const Sink *sink, NonFiniteCounts *sum, Lines *warnings)
{
    NonFiniteCounts total = {0};
    size_t affected = 0;
    bool all_saturate = true;
    char counts[128];
    for (size_t i = 0; i < sink->count; i++) {
        bool saturates = sink->tensors[i].dtype == DTYPE_F8_E4M3;
        describe_counts(&sink->written[i].non_finite, saturates, counts, sizeof counts);
        all_saturate &= saturates || !*counts;
        if (*counts && affected++ < NAMED_TENSORS)
            lines_add(warnings, "wrote %s in %.200s", counts, sink->tensors[i].name);
        non_finite_add(&total, &sink->written[i].non_finite);
    }
    describe_counts(&total, all_saturate, counts, sizeof counts);
    if (affected > 1)
        lines_add(warnings, "%s holds %s in %zu tensors", path_last_name(sink->path), counts, affected);
    non_finite_add(sum, &total);
}

/* No picture depends on a counter or on training's leftovers, and tools often make an Inf of one in F16. A
 * noise schedule or an attention mask may rightly hold Inf. */
static bool matters(const Tensor *tensor, const NonFiniteCounts *non_finite)
{
    Part part = name_part(tensor->name);
    if (part == PART_OPTIMIZER || (part == PART_EMA && tensor->elements == 1))
        return false;
    return non_finite->overflow || ((non_finite->nan || non_finite->inf) && part != PART_SCHEDULE &&
                                    part != PART_MARKER && !name_is_attention_mask(tensor->name));
}

static bool holds_non_finite(const Node *leaf)
{
    Reading reading = {.nodes = {leaf}, .count = leaf->count};
    return pass_read(&reading, 1, 1, &(Device){.backend = &cpu_backend}, 1, &(Progress){0}, &(Error){0}) &&
           reading.sums.moments.nan + reading.sums.moments.inf;
}

/* The first file that brings a NaN or Inf into the value, or NULL. */
static const TensorFile *find_origin(const Node *value)
{
    Arena arena = {0};
    while (value && !node_file(value)) {
        Program program = program_compile(&value, 1, &arena);
        const Node *leaf = NULL;
        for (size_t i = 0; !leaf && i < program.instruction_count; i++) {
            const Node *node = program.instructions[i].node;
            leaf = node->type->read && holds_non_finite(node) ? node : NULL;
        }
        value = leaf && node_file(leaf) ? leaf : NULL;
        for (size_t i = 0; leaf && !value && i < leaf->input_count; i++)
            value = holds_non_finite(leaf->inputs[i]) ? leaf->inputs[i] : NULL;
    }
    arena_free(&arena);
    return value && holds_non_finite(value) ? node_file(value) : NULL;
}

/* 0 for a dtype that is as wide as F32. */
static int largest_value(Dtype dtype)
{
    return dtype == DTYPE_F16 ? 65504 : dtype == DTYPE_F8_E5M2 ? 57344 : dtype == DTYPE_F8_E4M3 ? 448 : 0;
}

/* An earlier step with a --dtype rounds too, and perhaps to less than the output does. */
static Dtype narrowest_dtype(const Tensor *tensor)
{
    Arena arena = {0};
    const Node *value = splice_source(tensor->value);
    Program program = program_compile(&value, 1, &arena);
    Dtype narrowest = tensor->dtype;
    for (size_t i = 0; i < program.instruction_count; i++) {
        const Instruction *instruction = &program.instructions[i];
        int largest = instruction->counted ? largest_value(instruction->dtype) : 0;
        if (largest && (!largest_value(narrowest) || largest < largest_value(narrowest)))
            narrowest = instruction->dtype;
    }
    arena_free(&arena);
    return narrowest;
}

static void explain(const Tensor *tensor, const NonFiniteCounts *non_finite, char *text, size_t size)
{
    const TensorFile *origin = non_finite->nan || non_finite->inf ? find_origin(tensor->value) : NULL;
    Dtype dtype = narrowest_dtype(tensor);
    append(text, size, "%.200s ", tensor->name);
    if (origin)
        append(text, size, "would hold %s, which comes from %s; use a sound copy of that file",
               non_finite->nan ? "NaN" : "Inf", origin->path);
    else if (non_finite->nan || non_finite->inf)
        append(text, size, "would hold %s; try other weights or strengths", non_finite->nan ? "NaN" : "Inf");
    else if (largest_value(dtype))
        append(text, size,
               "overflows %s%s, which ends at %d; smaller weights, or --dtype bf16 or f32, may avoid that",
               dtype == tensor->dtype ? "" : "an earlier step's ", dtype_name(dtype), largest_value(dtype));
    else
        append(text, size, "overflows %s to Inf; try smaller weights or strengths", dtype_name(dtype));
}

bool non_finite_check(const Plan *plan, Error *error)
{
    const Stream *stream = &plan->stream;
    for (const Sink *sink = stream->sinks; sink < stream->sinks + stream->sink_count; sink++) {
        for (size_t i = 0; i < sink->count; i++) {
            const Tensor *tensor = &sink->tensors[i];
            if (allows(plan->allowed, ALLOW_NON_FINITE) || tensor->value->stored ||
                !matters(tensor, &sink->written[i].non_finite))
                continue;
            char cause[sizeof error->message] = "";
            explain(tensor, &sink->written[i].non_finite, cause, sizeof cause);
            return refuse_unless_allowed((Allowed){0}, ALLOW_NON_FINITE, error, "%s is not written: %s",
                                         sink->path, cause);
        }
    }
    return true;
}
