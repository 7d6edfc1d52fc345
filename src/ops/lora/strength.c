#include "ops/lora/strength.h"

#include "base/parallel.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>

enum {
    DEFAULT_MAX_THREADS = 16,
    MAX_GPU_LANES = 3 /* which keeps their matrices within 2 GB */
};

typedef struct {
    Strength *strength;
    const Lora *lora;
    const Effort *effort;
    atomic_size_t next;
    atomic_bool failed;
    Error *error;
} Survey;

/* A lane stays on its thread, so each piece of work is a whole worker. */
static bool work(void *context, size_t index)
{
    (void)index;
    Survey *survey = context;
    const Effort *effort = survey->effort;
    Algebra algebra;
    bool ok = algebra_open(&algebra, effort->device);
    for (size_t i; ok && !survey->failed && (i = survey->next++) < survey->lora->count;) {
        if (effort->cancel && *effort->cancel) {
            error_set(&algebra.error, ERROR_CANCELLED, "cancelled");
            ok = false;
        } else {
            ok = measure_module(&algebra, survey->lora, &survey->lora->modules[i], effort->thorough,
                                &survey->strength->modules[i]);
        }
    }
    if (!ok && !atomic_exchange(&survey->failed, true))
        *survey->error = algebra.error;
    algebra_close(&algebra);
    return ok;
}

static void add_to(Total *total, const Measure *measure)
{
    total->measured += measure->outcome == MEASURED;
    total->partial += measure->outcome == MEASURED_WITHOUT_BASE;
    total->missing += isnan(measure->norm) != 0;
    if (isnan(measure->norm))
        return;
    total->norm = hypot(total->norm, measure->norm);
    if (!measure->spectrum && measure->norm > 0)
        total->largest = NAN;
    else if (measure->spectrum && measure->spectrum[0] > total->largest)
        total->largest = measure->spectrum[0];
}

bool strength_measure(Strength *strength, const Lora *lora, const Effort *effort, Error *error)
{
    *strength = (Strength){.modules = calloc(lora->count, sizeof(Measure))};
    if (!strength->modules)
        return fail_memory(error);
    strength->count = lora->count;
    unsigned workers = effort->threads ? effort->threads : LESSER(thread_processors(), DEFAULT_MAX_THREADS);
    if (device_is_gpu(effort->device))
        workers = LESSER(workers, MAX_GPU_LANES);
    Survey survey = {.strength = strength, .lora = lora, .effort = effort, .error = error};
    if (!parallel_for(LESSER(workers, lora->count), workers, work, &survey) ||
        !tensor_file_check_unchanged(lora->file, error))
        return false;
    for (size_t i = 0; i < lora->count; i++) {
        add_to(&strength->all, &strength->modules[i]);
        if (lora->modules[i].block != NO_BLOCK)
            add_to(&strength->blocks[lora->modules[i].block], &strength->modules[i]);
    }
    return true;
}

void strength_free(Strength *strength)
{
    for (size_t i = 0; i < strength->count; i++)
        free(strength->modules[i].spectrum);
    free(strength->modules);
    *strength = (Strength){0};
}

void strength_remarks(const Strength *strength, const Lora *lora, Lines *lines)
{
    for (Outcome outcome = MEASURED_WITHOUT_BASE; outcome <= TOO_LARGE; outcome++) {
        size_t count = 0, first = 0;
        for (size_t i = 0; i < strength->count; i++)
            if (strength->modules[i].outcome == outcome && count++ == 0)
                first = i;
        if (count)
            lines_add(lines, "%s: no true norm for %zu module%s, such as %.120s (%s): %s", lora->file->path,
                      count, PLURAL(count), lora->modules[first].name, lora_type_label(&lora->modules[first]),
                      outcome_remark(outcome));
    }
}
