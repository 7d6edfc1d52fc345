/* The list of groups, and the start of a group's process. */
#include "cli/gpu_check/internal.h"

#include "base/thread.h"
#include "compute/cuda_loader.h"
#include "compute/self_test.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool name_step_form(size_t index, CheckedJob *named)
{
    *named = (CheckedJob){0};
    if (index < STEP_FORMS)
        append(named->name, sizeof named->name, "%s", step_form_name((StepForm)index));
    return index < STEP_FORMS;
}

/* A row is one group, or one for each name that `each` gives. */
static const struct {
    const char *name;
    void (*run)(Checker *checker, size_t index);
    bool (*each)(size_t index, CheckedJob *named);
} rows[] = {
    {"facts: the card", check_card, NULL},
    {"facts: costs", check_costs, NULL},
    {"kernels: ", check_form, name_step_form},
    {"kernels: encodings", check_encodings, NULL},
    {"kernels: sums", check_sums, NULL},
    {"kernels: sorting", check_sorting, NULL},
    {"kernels: selection", check_selection, NULL},
    {"kernels: products", check_products, NULL},
    {"kernels: transforms", check_transforms, NULL},
    {"jobs: ", check_job, checked_job_at},
    {"jobs: a cancel", check_cancel, NULL},
    {"jobs: a nearly full card", check_full_card, NULL},
    {"speed: ", check_speed, timed_job_at},
};

bool group_at(size_t number, Group *group)
{
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        CheckedJob named = {0};
        for (size_t index = 0; rows[row].each ? rows[row].each(index, &named) : index == 0; index++) {
            if (number-- > 0)
                continue;
            *group = (Group){.run = rows[row].run, .index = index, .full = rows[row].run == check_speed};
            append(group->name, sizeof group->name, "%s%s", rows[row].name, named.name);
            return true;
        }
    }
    return false;
}

/* A module that was merely found must be the real one, or a stray copy would pass for a card. */
static bool find_gpu(Checker *checker, Error *error)
{
    const char *chosen = getenv(CUDA_MODULE_VARIABLE);
    double started = clock_seconds();
    if (!device_find(&checker->gpu, (DeviceChoice){DEVICE_CUDA, 0}, error))
        return false;
    checker->start_seconds = clock_seconds() - started;
    return !cuda_stand_in(checker->gpu.backend) || (chosen && *chosen) ||
           fail(error, "the CUDA module is one of the tests' stand-ins, and " CUDA_MODULE_VARIABLE
                       " did not ask for it");
}

/* The jobs must not see the user's settings, nor enter the user's history. */
static bool enter_scratch(const char *scratch, Error *error)
{
    char *module = cuda_module_path(error);
    bool ok = module && setenv(CUDA_MODULE_VARIABLE, module, true) == 0 && chdir(scratch) == 0;
    for (const char *const *name = LIST("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"); ok && *name;
         name++)
        ok = setenv(*name, scratch, true) == 0;
    free(module);
    return ok || fail_errno(error, "cannot work in %s", scratch);
}

void group_run(const Group *group, const char *scratch, bool quick)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Checker checker = {.quick = quick};
    Error error;
    if (find_gpu(&checker, &error) && enter_scratch(scratch, &error))
        group->run(&checker, group->index);
    else
        result_send_reason("finding a GPU", CASE_FAILED, error.message);
    result_send_count();
}
