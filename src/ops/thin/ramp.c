#include "ops/thin/ramp.h"

#include <math.h>
#include <string.h>

#define MOST_STEPS (INT64_C(1) << 40)

const Option ramp_options[] = {
    {.name = "steps",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .help = "of a cubic schedule up to the sparsity",
     .lowest = 1,
     .highest = MOST_STEPS},
    {.name = "step",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED | OPTION_LADDER,
     .value_name = "N",
     .help = "where on it; a list gives an output for each",
     .highest = MOST_STEPS},
    {.name = "initial-sparsity",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "S",
     .fallback = "0",
     .help = "where it starts",
     .check = option_check_share},
    {.name = "initial-warmup",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "F",
     .fallback = "0.1",
     .help = "the share of steps before it rises",
     .check = option_check_share},
    {.name = "final-warmup",
     .type = OPTION_NUMBER,
     .flags = OPTION_STORED,
     .value_name = "F",
     .fallback = "0.3",
     .help = "and after it has risen",
     .check = option_check_share},
    {.name = "frequency",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .fallback = "1",
     .help = "steps between rises",
     .lowest = 1,
     .highest = MOST_STEPS},
    {0},
};

bool ramp_from_settings(Ramp *ramp, const Settings *settings, Error *error)
{
    *ramp = (Ramp){settings_number(settings, settings_given(settings, "step") ? "step" : "steps"),
                   settings_number(settings, "steps"),
                   settings_number(settings, "initial-sparsity"),
                   settings_number(settings, "initial-warmup"),
                   settings_number(settings, "final-warmup"),
                   settings_number(settings, "frequency")};
    for (const Option *option = ramp_options; ramp->steps == 0 && option->name; option++)
        if (settings_given(settings, option->name) &&
            !(option->fallback && strcmp(option->fallback, settings_text(settings, option->name)) == 0))
            return fail_usage(error, "--%s is part of a schedule, which needs --steps N", option->name);
    return ramp->initial_warmup + ramp->final_warmup <= 1 ||
           fail_usage(error, "--initial-warmup and --final-warmup together are more than all the steps");
}

double ramp_sparsity(const Ramp *ramp, double step, double final)
{
    double start = ramp->initial_warmup * ramp->steps;
    if (ramp->steps == 0 || (step > start && step > ramp->steps - ramp->final_warmup * ramp->steps))
        return final;
    if (step <= start)
        return ramp->initial;
    double elapsed = floor((step - start) / ramp->frequency) * ramp->frequency,
           span = ramp->steps - (ramp->initial_warmup + ramp->final_warmup) * ramp->steps;
    return elapsed < span ? final + (ramp->initial - final) * pow(1 - elapsed / span, 3) : final;
}
