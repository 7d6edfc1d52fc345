#include "ui/lora/subject.h"

#include "base/path.h"
#include "compute/self_test.h"

#include <stdlib.h>
#include <string.h>

enum {
    TRIGGERS_KEPT = 200
};

static bool probe(Subject *subject, const Device *device, Error *error)
{
    const Lora *lora = subject->inspection.model.lora;
    Algebra algebra;
    bool ok =
        algebra_open(&algebra, device) &&
        measure_module(&algebra, lora, &lora->modules[subject->work.module], true, &subject->work.measure);
    *error = algebra.error;
    algebra_close(&algebra);
    return ok;
}

static bool run(Chore *chore, Error *error)
{
    Subject *subject = (Subject *)chore;
    Device device;
    if (!device_open(&device, subject->device, error) || !self_test_products(&device, error))
        return false;
    if (subject->work.task == TASK_PROBE)
        return probe(subject, &device, error);
    return strength_measure(
        &subject->work.strength, subject->inspection.model.lora,
        &(Effort){.device = &device, .thorough = subject->thorough, .progress = &chore->progress}, error);
}

static void destroy(Chore *chore)
{
    Subject *subject = (Subject *)chore;
    inspection_close(&subject->inspection);
    strength_free(&subject->work.strength);
    free(subject->work.measure.spectrum);
    free(subject->probed);
    free(subject->problem);
    free(subject->path);
}

Subject *subject_read(const char *path, Error *error)
{
    Subject *subject = calloc(1, sizeof *subject);
    if (!(subject || fail_memory(error)) ||
        !inspection_open(&subject->inspection, path, TRIGGERS_KEPT, error)) {
        free(subject);
        return NULL;
    }
    subject->chore.run = run;
    subject->chore.destroy = destroy;
    const Lora *lora = model_as_lora(&subject->inspection.model, error);
    if (lora && ((subject->path = path_absolute(path)) || fail_errno(error, "%s", path)) &&
        ((subject->probed = calloc(lora->count, sizeof(bool))) || fail_memory(error))) {
        census_take(&subject->census, lora);
        return subject;
    }
    chore_drop(&subject->chore);
    return NULL;
}

void subject_update(Subject *subject)
{
    Strength *strength = &subject->inspection.strength;
    if (subject->work.task == TASK_NONE || !chore_is_over(&subject->chore))
        return;
    if (!subject->chore.ok) {
        free(subject->problem);
        subject->problem = strdup(subject->chore.error.message);
    } else if (subject->work.task == TASK_MEASURE) {
        strength_free(strength);
        *strength = subject->work.strength;
        subject->work.strength = (Strength){0};
        if (!subject->thorough)
            strength_remarks(strength, subject->inspection.model.lora, &subject->inspection.warnings);
    } else {
        strength->modules[subject->work.module] = subject->work.measure;
        subject->work.measure = (Measure){0};
    }
    subject->work.task = TASK_NONE;
    subject->version++;
}

void subject_start_measuring(Subject *subject)
{
    if (subject->work.task == TASK_NONE && subject->version == 0) {
        subject->work.task = TASK_MEASURE;
        chore_start(subject->chores, &subject->chore);
    }
}

const Measure *subject_measure(const Subject *subject, size_t module)
{
    const Strength *strength = &subject->inspection.strength;
    return strength->count ? &strength->modules[module] : NULL;
}

bool subject_probe(Subject *subject, size_t module)
{
    const Measure *measure = subject_measure(subject, module);
    if (!measure || measure->spectrum || !(measure->norm > 0))
        return false;
    if (!subject->probed[module] && subject->work.task == TASK_NONE) {
        subject->probed[module] = true;
        subject->work.task = TASK_PROBE;
        subject->work.module = module;
        chore_start(subject->chores, &subject->chore);
    }
    return !subject->probed[module] || (subject->work.task == TASK_PROBE && subject->work.module == module);
}

bool subject_find_spectra(Subject *subject)
{
    if (!subject->thorough && subject->work.task == TASK_NONE) {
        subject->thorough = true;
        subject->work.task = TASK_MEASURE;
        chore_start(subject->chores, &subject->chore);
    }
    return subject->work.task != TASK_NONE;
}
