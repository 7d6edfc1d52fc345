#include "ui/lora/subject.h"

#include "base/path.h"
#include "compute/self_test.h"

#include <stdlib.h>
#include <string.h>

enum {
    TRIGGERS_KEPT = 200
};

static bool open_lora(Subject *subject, Error *error)
{
    Inspection *inspection = &subject->inspection;
    if (!inspection_open(inspection, subject->path, TRIGGERS_KEPT, error))
        return false;
    const Lora *lora = model_as_lora(&inspection->model, error);
    if (lora && ((subject->probed = calloc(lora->count, sizeof(bool))) || fail_memory(error))) {
        census_take(&subject->census, lora);
        return true;
    }
    inspection_close(inspection);
    return false;
}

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

static void work(void *data)
{
    Subject *subject = data;
    Error *error = &subject->work.error;
    Device device;
    if (subject->work.task == TASK_OPEN)
        subject->work.ok = open_lora(subject, error);
    else if (!device_open(&device, subject->device, error) || !self_test_products(&device, error))
        subject->work.ok = false;
    else if (subject->work.task == TASK_PROBE)
        subject->work.ok = probe(subject, &device, error);
    else
        subject->work.ok = strength_measure(
            &subject->work.strength, subject->inspection.model.lora,
            &(Effort){.device = &device, .thorough = subject->thorough, .progress = &subject->progress},
            error);
}

Subject *subject_new(const char *path, DeviceChoice device, int wake_fd)
{
    Subject *subject = calloc(1, sizeof *subject);
    if (!subject || (!(subject->path = path_absolute(path)) && !(subject->path = strdup(path)))) {
        free(subject);
        return NULL;
    }
    subject->device = device;
    subject->wake_fd = wake_fd;
    errand_start(&subject->errand, work, subject, wake_fd);
    return subject;
}

static void take_in(Subject *subject)
{
    Strength *strength = &subject->inspection.strength;
    if (!subject->work.ok) {
        free(subject->problem);
        subject->problem = strdup(subject->work.error.message);
    }
    if (subject->work.task == TASK_OPEN) {
        subject->state = subject->work.ok ? SUBJECT_OPEN : SUBJECT_FAILED;
    } else if (subject->work.task == TASK_MEASURE && subject->work.ok) {
        strength_free(strength);
        *strength = subject->work.strength;
        subject->work.strength = (Strength){0};
        if (!subject->thorough)
            strength_remarks(strength, subject->inspection.model.lora, &subject->inspection.warnings);
    } else if (subject->work.ok) {
        strength->modules[subject->work.module] = subject->work.measure;
        subject->work.measure = (Measure){0};
    }
    subject->version++;
}

void subject_update(Subject *subject, int milliseconds)
{
    if (errand_collect(&subject->errand, milliseconds))
        take_in(subject);
}

void subject_start_measuring(Subject *subject)
{
    if (subject->work.task == TASK_OPEN && subject->state == SUBJECT_OPEN) {
        subject->work.task = TASK_MEASURE;
        errand_start(&subject->errand, work, subject, subject->wake_fd);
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
    if (!subject->probed[module] && !subject->errand.busy) {
        subject->probed[module] = true;
        subject->work.task = TASK_PROBE;
        subject->work.module = module;
        errand_start(&subject->errand, work, subject, subject->wake_fd);
    }
    return !subject->probed[module] || (subject->errand.busy && subject->work.module == module);
}

bool subject_find_spectra(Subject *subject)
{
    if (!subject->thorough && !subject->errand.busy) {
        subject->thorough = true;
        subject->work.task = TASK_MEASURE;
        errand_start(&subject->errand, work, subject, subject->wake_fd);
    }
    return subject->errand.busy;
}

bool subject_free(Subject *subject, bool wait)
{
    subject->progress.cancel = true;
    subject_update(subject, wait ? -1 : 0);
    if (subject->errand.busy)
        return false;
    if (subject->state == SUBJECT_OPEN)
        inspection_close(&subject->inspection);
    strength_free(&subject->work.strength);
    free(subject->work.measure.spectrum);
    free(subject->probed);
    free(subject->problem);
    free(subject->path);
    free(subject);
    return true;
}
