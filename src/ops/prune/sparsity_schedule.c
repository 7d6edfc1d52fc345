/* The options of Zhu and Gupta's cubic schedule, and its sparsity at a step. */
#include "ops/prune/sparsity_schedule.h"

#include <math.h>
#include <string.h>

#define MOST_STEPS (INT64_C(1) << 40)

const Option sparsity_schedule_options[] = {
    {.name = "steps",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .help = "of a cubic schedule up to the sparsity",
     .lowest = 1,
     .highest = MOST_STEPS},
    {.name = "step",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED | OPTION_LIST_SWEEPS,
     .value_name = "N",
     .help = "where on it; a list gives an output for each",
     .highest = MOST_STEPS},
    {.name = "initial-sparsity",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "S",
     .default_value = "0",
     .help = "where it starts",
     .check = option_check_share},
    {.name = "initial-warmup",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "F",
     .default_value = "0.1",
     .help = "the share of steps before it rises",
     .check = option_check_share},
    {.name = "final-warmup",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "F",
     .default_value = "0.3",
     .help = "and after it has risen",
     .check = option_check_share},
    {.name = "frequency",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .default_value = "1",
     .help = "steps between rises",
     .lowest = 1,
     .highest = MOST_STEPS},
    {0},
};

bool sparsity_schedule_from_settings(SparsitySchedule *schedule, const Settings *settings, Error *error)
{
    *schedule =
        (SparsitySchedule){settings_number(settings, settings_given(settings, "step") ? "step" : "steps"),
                           settings_number(settings, "steps"),
                           settings_number(settings, "initial-sparsity"),
                           settings_number(settings, "initial-warmup"),
                           settings_number(settings, "final-warmup"),
                           settings_number(settings, "frequency")};
    for (const Option *option = sparsity_schedule_options; schedule->steps == 0 && option->name; option++)
        if (settings_given(settings, option->name) &&
            !(option->default_value &&
              strcmp(option->default_value, settings_text(settings, option->name)) == 0))
            return fail_usage(error, "--%s is part of a schedule, which needs --steps N", option->name);
    return schedule->initial_warmup + schedule->final_warmup <= 1 ||
           fail_usage(error, "--initial-warmup and --final-warmup together are more than all the steps");
}

double sparsity_at_step(const SparsitySchedule *schedule, double step, double final)
{
    double start = schedule->initial_warmup * schedule->steps;
    if (schedule->steps == 0 ||
        (step > start && step > schedule->steps - schedule->final_warmup * schedule->steps))
        return final;
    if (step <= start)
        return schedule->initial;
    double elapsed = floor((step - start) / schedule->frequency) * schedule->frequency,
           span = schedule->steps - (schedule->initial_warmup + schedule->final_warmup) * schedule->steps;
    return elapsed < span ? final + (schedule->initial - final) * pow(1 - elapsed / span, 3) : final;
}
