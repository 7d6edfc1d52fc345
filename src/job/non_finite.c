#include "job/non_finite.h"

#include "base/path.h"

#include <inttypes.h>

enum {
    NAMED_TENSORS = 8
};

static void describe_tally(const Tally *tally, bool saturates, char *text, size_t size)
{
    const uint64_t counts[] = {tally->nan, tally->inf, tally->overflow};
    const char *const labels[] = {"NaN", saturates ? "Inf cut down to 448" : "Inf",
                                  saturates ? "overflows cut down to 448" : "overflowed to Inf"};
    *text = '\0';
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i])
            append(text, size, "%s%" PRIu64 " %s", *text ? ", " : "", counts[i], labels[i]);
}

void non_finite_report(const Sink *sink, Tally *sum, Lines *warnings)
{
    Tally total = {0};
    size_t affected = 0;
    bool half_overflowed = false, all_saturate = true;
    char counts[128];
    for (size_t i = 0; i < sink->count; i++) {
        bool saturates = sink->tensors[i].dtype == DTYPE_F8_E4M3;
        describe_tally(&sink->tallies[i], saturates, counts, sizeof counts);
        all_saturate &= saturates || !*counts;
        if (*counts && affected++ < NAMED_TENSORS)
            lines_add(warnings, "wrote %s in %.200s", counts, sink->tensors[i].name);
        half_overflowed |= sink->tallies[i].overflow && sink->tensors[i].dtype == DTYPE_F16;
        tally_add(&total, &sink->tallies[i]);
    }
    describe_tally(&total, all_saturate, counts, sizeof counts);
    if (affected > 1)
        lines_add(warnings, "%s holds %s in %zu tensors", path_name(sink->path), counts, affected);
    if (half_overflowed)
        lines_add(warnings, "F16 ends at 65504; --dtype bf16 or f32 holds larger values");
    tally_add(sum, &total);
}

bool non_finite_check(const Plan *plan, Error *error)
{
    for (const Sink *sink = plan->stream.sinks; sink < plan->stream.sinks + plan->stream.sink_count; sink++) {
        for (size_t i = 0; plan->refuses_overflow && i < sink->count; i++) {
            Dtype dtype = sink->tensors[i].dtype;
            if (sink->tallies[i].overflow)
                return fail(error, "%s is not written: %.200s overflows %s%s", sink->path,
                            sink->tensors[i].name, dtype_name(dtype),
                            dtype == DTYPE_F16 ? ", which ends at 65504; --dtype bf16 or f32 would hold it"
                                               : "");
        }
    }
    return true;
}
