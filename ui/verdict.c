#include "ui/verdict.h"

#include "base/path.h"
#include "base/text.h"
#include "job/plan_report.h"
#include "job/prepare.h"
#include "ui/app.h"
#include "ui/launch.h"

static void clear_verdict(Verdict *verdict)
{
    lines_free(&verdict->warnings);
    lines_free(&verdict->brief);
    lines_free(&verdict->report);
    *verdict = (Verdict){0};
}

/* On a command line --force is typed for one job; here it stays on. The plan warns of inputs. */
static void warn_of_replacing(const Plan *plan, Lines *warnings)
{
    for (size_t i = 0; i < plan->stream.sink_count; i++) {
        const char *path = plan->stream.sinks[i].path;
        if (path_exists(path) && !plan_reads(plan, path))
            lines_add(warnings, "force is on: this replaces %s", path_name(path));
    }
}

/* The screen says which files these are, and has little room. */
static const char *without_folder(const char *message, const Settings *settings, const Plan *plan)
{
    const Lines *operands = &settings->operands;
    for (size_t i = 0; i < operands->count + plan->input_count; i++) {
        const char *path =
            i < operands->count ? operands->items[i] : plan->inputs[i - operands->count].model->file.path;
        if (starts_with(message, path))
            return message + (path_name(path) - path);
    }
    return message;
}

static void judge(void *data)
{
    Planner *planner = data;
    Verdict *verdict = &planner->pending;
    Plan plan;
    Error error;
    *verdict = (Verdict){.known = true, .ok = job_prepare(&planner->recipe, &plan, &error)};
    if (verdict->ok) {
        if (plan.stream.sink_count > 1)
            append(verdict->text, sizeof verdict->text, "%zu outputs, ", plan.stream.sink_count);
        append(verdict->text, sizeof verdict->text,
               "%s · tensors: ", format_size(stream_output_bytes(&plan.stream)).text);
        plan_report_counts(&plan, verdict->text, sizeof verdict->text);
        warn_of_replacing(&plan, &verdict->warnings);
        for (size_t i = 0; i < plan.warnings.count; i++)
            lines_add(&verdict->warnings, "%s",
                      without_folder(plan.warnings.items[i], &planner->recipe.settings, &plan));
        plan_report_brief(&plan, &verdict->brief);
        plan_report_lines(&planner->recipe, &plan, &verdict->report);
    } else {
        append(verdict->text, sizeof verdict->text, "%s",
               without_folder(error.message, &planner->recipe.settings, &plan));
    }
    plan_free(&plan);
    settings_free(&planner->recipe.settings);
}

static void take_in(Planner *planner, int milliseconds)
{
    if (errand_collect(&planner->errand, milliseconds)) {
        clear_verdict(&planner->latest);
        planner->latest = planner->pending;
    }
}

void planner_update(Planner *planner, Panel *screen)
{
    App *app = screen->app;
    take_in(planner, 0);
    if (planner->errand.busy || !planner->stale || app->screens[app->current] != screen)
        return;
    planner->stale = false;
    Error error;
    if (launch_compose(screen, &planner->recipe, &error)) {
        errand_start(&planner->errand, judge, planner, app->wake_fd);
    } else {
        clear_verdict(&planner->latest);
        append(planner->latest.text, sizeof planner->latest.text, "%s", error.message);
    }
}

void planner_free(Planner *planner)
{
    take_in(planner, -1);
    clear_verdict(&planner->latest);
}
