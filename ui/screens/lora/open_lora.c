/* Reads a LoRA, and measures its modules in the background. */
#include "ui/screens/lora/internal.h"

#include "base/memory.h"
#include "base/path.h"
#include "compute/self_test.h"
#include "model/schemes.h"
#include "recipe/chain.h"
#include "recipe/job_file.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    TRIGGERS_KEPT = 200
};

static bool probe(OpenLora *opened, const Device *device, Error *error)
{
    const Lora *lora = opened->inspection.model.lora;
    Algebra algebra;
    bool ok = algebra_open(&algebra, device) &&
              measure_module(&algebra, &lora->modules[opened->work.module], true, &opened->work.measure);
    *error = algebra.error;
    algebra_close(&algebra);
    return ok;
}

static bool run(Task *task, Error *error)
{
    OpenLora *opened = (OpenLora *)task;
    Device device;
    if (!device_open(&device, opened->device, error) || !self_test_products(&device, error))
        return false;
    if (opened->work.kind == WORK_PROBE)
        return probe(opened, &device, error);
    return strength_measure(&opened->work.strength, opened->inspection.model.lora, opened->thorough,
                            &(RunContext){.device = &device, .progress = &task->progress}, error);
}

static void destroy(Task *task)
{
    OpenLora *opened = (OpenLora *)task;
    if (opened->plan.step_count) { /* the model is the plan's */
        strength_free(&opened->inspection.strength);
        triggers_free(&opened->inspection.triggers);
        lines_free(&opened->inspection.warnings);
    } else {
        inspection_close(&opened->inspection);
    }
    plan_free(&opened->plan);
    arena_free(&opened->arena);
    strength_free(&opened->work.strength);
    free(opened->work.measure.spectrum);
    free(opened->probed);
    free(opened->problem);
    free(opened->path);
}

static void take_work(Task *task)
{
    OpenLora *opened = (OpenLora *)task;
    Strength *strength = &opened->inspection.strength;
    assert(opened->work.kind != WORK_NONE);
    if (!opened->task.ok) {
        free(opened->problem);
        opened->problem = xstrdup(opened->task.error.message);
    } else if (opened->work.kind == WORK_MEASURE) {
        strength_free(strength);
        *strength = opened->work.strength;
        opened->work.strength = (Strength){0};
        strength_sum(strength, opened->shown);
        if (!opened->thorough)
            strength_remarks(strength, opened->inspection.model.lora, &opened->inspection.warnings);
    } else {
        strength->modules[opened->work.module] = opened->work.measure;
        opened->work.measure = (Measure){0};
    }
    opened->work.kind = WORK_NONE;
    opened->version++;
}

/* It allows everything, since the job's own plan makes the refusals. */
static bool compute_recipe(OpenLora *opened, const char *path, Error *error)
{
    Inspection *inspection = &opened->inspection;
    Device cpu;
    struct stat status;
    opened->plan.allowed = ALLOW_ALL;
    if (stat(path, &status) != 0)
        return fail_errno(error, "%s", path);
    const Model *model = recipe_open_model(&opened->plan, path, error);
    if (!model || !model_as_lora(model, error) || !device_open(&cpu, (DeviceChoice){0}, error) ||
        !plan_analyse(&opened->plan, &(RunContext){.device = &cpu, .progress = &opened->task.progress}, NULL,
                      NULL, error)) {
        plan_free(&opened->plan);
        return false;
    }
    /* The result bears the recipe's path, so a change to the recipe is noticed like one to a file. */
    TensorFile *file = &(*plan_main_step(&opened->plan)->results)->model.file;
    file->status = status;
    file->header_size = opened->plan.files[0]->model.file.header_size; /* near enough for the sizes shown */
    file->size += file->header_size;
    inspection->model = *model;
    lines_extend(&inspection->warnings, &opened->plan.warnings);
    triggers_read(&model->file, TRIGGERS_KEPT, &inspection->triggers, &inspection->warnings);
    return true;
}

OpenLora *open_lora_read(const char *path, Error *error)
{
    static const TaskType type = {.run = run, .done = take_work, .destroy = destroy};
    OpenLora *opened = task_new(&type, sizeof *opened, NULL);
    if (input_is_recipe(path) ? !compute_recipe(opened, path, error)
                              : !inspection_open(&opened->inspection, path, TRIGGERS_KEPT, error)) {
        free(opened);
        return NULL;
    }
    const Lora *lora = model_as_lora(&opened->inspection.model, error);
    if (!lora || !((opened->path = path_absolute(path)) || fail_errno(error, "%s", path))) {
        task_drop(&opened->task);
        return NULL;
    }
    opened->probed = xcalloc(lora->count, sizeof(bool));
    block_map_of(&opened->map, &opened->inspection.model, lora->family);
    open_lora_show_scheme(opened, SCHEME_OWN);
    return opened;
}

void open_lora_show_scheme(OpenLora *opened, BlockScheme scheme)
{
    if (opened->shown && opened->shown->blocks.scheme == scheme)
        return;
    arena_free(&opened->arena);
    opened->shown = lora_in_scheme(opened->inspection.model.lora, scheme, &opened->arena);
    module_counts_of(&opened->counts, opened->shown);
    strength_sum(&opened->inspection.strength, opened->shown);
}

bool open_lora_is_outdated(const OpenLora *opened)
{
    bool outdated = tensor_file_is_outdated(&opened->inspection.model.file);
    for (size_t i = 0; !outdated && i < opened->plan.file_count; i++)
        outdated = tensor_file_is_outdated(&opened->plan.files[i]->model.file);
    return outdated;
}

void open_lora_start_measuring(OpenLora *opened)
{
    if (opened->work.kind == WORK_NONE && opened->version == 0) {
        opened->work.kind = WORK_MEASURE;
        task_start(opened->task.owner->app, &opened->task);
    }
}

const char *open_lora_awaited(const OpenLora *opened)
{
    return opened->version ? NULL : "the modules' strengths";
}

const Measure *open_lora_measure(const OpenLora *opened, size_t module)
{
    const Strength *strength = &opened->inspection.strength;
    return strength->count ? &strength->modules[module] : NULL;
}

bool open_lora_probe(OpenLora *opened, size_t module)
{
    const Measure *measure = open_lora_measure(opened, module);
    if (!measure || measure->spectrum || !(measure->norm > 0))
        return false;
    if (!opened->probed[module] && opened->work.kind == WORK_NONE) {
        opened->probed[module] = true;
        opened->work.kind = WORK_PROBE;
        opened->work.module = module;
        task_start(opened->task.owner->app, &opened->task);
    }
    return !opened->probed[module] || (opened->work.kind == WORK_PROBE && opened->work.module == module);
}

bool open_lora_find_spectra(OpenLora *opened)
{
    if (!opened->thorough && opened->work.kind == WORK_NONE) {
        opened->thorough = true;
        opened->work.kind = WORK_MEASURE;
        task_start(opened->task.owner->app, &opened->task);
    }
    return opened->work.kind != WORK_NONE;
}
