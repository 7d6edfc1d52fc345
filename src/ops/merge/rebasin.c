/* --rebasin: the plan finds the groups and reads the other inputs through their orders, which an analysis
 * fills in before the write. */
#include "base/text.h"
#include "compute/crew.h"
#include "ops/merge/matching.h"
#include "ops/merge/merger.h"
#include "stream/budget.h"
#include "stream/reorder.h"

#include <stdlib.h>
#include <string.h>

enum {
    MATCH_BYTES = 64 << 20 /* that a lane should have for its matches; the few larger ones take turns */
};

typedef struct {
    Match *match; /* NULL for a tensor in no group */
    Reorder reorder;
} Placed;

typedef struct Alignment {
    Analysis analysis;
    const Model *models[MAX_TERMS];
    Placed *placed[MAX_TERMS]; /* for each entry of each input but the first */
    Match **matches;           /* costliest first, so that the workers end together */
    size_t count;
} Alignment;

static bool place_members(Alignment *alignment, int input, Match *match, Arena *arena)
{
    const UnitGroup *group = &match->groups[1];
    for (int order = 0; order < group->order_count; order++) {
        if (!(match->orders[order] = arena_alloc(arena, group->units, sizeof(uint32_t))))
            return false;
        for (uint32_t unit = 0; unit < group->units; unit++)
            match->orders[order][unit] = unit;
    }
    for (const UnitMember *member = group->members; member < group->members + group->member_count; member++) {
        const Tensor *tensor = member->entry->tensor;
        Placed *placed = &alignment->placed[input][member->entry - match->models[1]->entries];
        *placed = (Placed){
            match, {.sections = strlen(member->orders), .units = group->units, .inner = tensor->elements}};
        for (unsigned axis = 0; axis <= member->axis; axis++)
            placed->reorder.inner /= tensor->shape[axis];
        for (size_t section = 0; section < placed->reorder.sections; section++)
            placed->reorder.orders[section] = match->orders[member->orders[section] - '0'];
    }
    alignment->matches[alignment->count++] = match;
    return true;
}

static bool find_groups(Alignment *alignment, int input, Plan *plan, Arena *arena)
{
    const Model *a = alignment->models[0], *other = alignment->models[input];
    size_t skipped = 0;
    char first[400] = "";
    if (!(alignment->placed[input] = arena_alloc(arena, other->count, sizeof(Placed))))
        return false;
    for (const Entry *entry = a->entries; entry < a->entries + a->count; entry++) {
        Match match = {.models = {a, other}};
        const Entry *twin = model_find(other, entry->key);
        if (!twin || !units_find(a, plan->blocks.family, entry, &match.groups[0]) ||
            !units_find(other, plan->blocks.family, twin, &match.groups[1]))
            continue;
        const char *misfit = match.groups[0].misfit ? match.groups[0].misfit : match.groups[1].misfit;
        if (!misfit && !units_agree(&match.groups[0], &match.groups[1]))
            misfit = "the models have different tensors for it";
        if (misfit && skipped++ == 0)
            append(first, sizeof first, "%.200s: %s", entry->key, misfit);
        Match *kept = misfit ? NULL : arena_copy(arena, &match, sizeof match);
        if (!misfit && !(kept && place_members(alignment, input, kept, arena)))
            return false;
    }
    if (skipped)
        lines_add(&plan->warnings, "--rebasin: %zu group%s of %c's units %s skipped, such as that of %s",
                  skipped, PLURAL(skipped), 'A' + input, skipped == 1 ? "is" : "are", first);
    return true;
}

typedef struct {
    const Alignment *alignment;
    Progress *progress;
    atomic_size_t next;
    Budget budget;
} MatchQueue;

static bool match_in_turn(void *context, Crew *crew, Lane *lane, Error *error)
{
    MatchQueue *queue = context;
    for (size_t i; !crew->failed && (i = queue->next++) < queue->alignment->count;) {
        Match *match = queue->alignment->matches[i];
        budget_take(&queue->budget, match_bytes(match));
        bool ok = !match->needed || match_units(match, crew->device->backend, lane, queue->progress, error);
        budget_return(&queue->budget, match_bytes(match));
        if (!ok)
            return false;
    }
    return true;
}

static size_t count_moved(const Match *match)
{
    size_t moved = 0;
    for (size_t unit = 0; unit < match->groups->units; unit++)
        moved +=
            match->orders[0][unit] != unit || match->orders[match->groups->order_count - 1][unit] != unit;
    return moved;
}

static void report(const Alignment *alignment, int input, Lines *notes, Lines *warnings)
{
    size_t groups = 0, units = 0, moved = 0, not_finite = 0;
    for (size_t i = 0; i < alignment->count; i++) {
        const Match *match = alignment->matches[i];
        if (match->models[1] != alignment->models[input] || !match->needed)
            continue;
        groups++;
        units += match->groups->units;
        moved += count_moved(match);
        not_finite += match->not_finite;
    }
    lines_add(notes, "%-8s %c: %zu of %zu units moved, in %zu group%s%s", "aligned", 'A' + input, moved,
              units, groups, PLURAL(groups),
              moved || not_finite || !groups ? "" : "; it was in A's order already");
    if (not_finite)
        lines_add(warnings, "--rebasin: %zu group%s of %c's units skipped for NaN, Inf or huge weights",
                  not_finite, PLURAL(not_finite), 'A' + input);
}

static bool align(Analysis *analysis, const Workplace *place, Error *error)
{
    Progress *progress = place->progress;
    const Alignment *alignment = (Alignment *)analysis;
    uint64_t total = 0;
    for (size_t i = 0; i < alignment->count; i++)
        total += alignment->matches[i]->needed ? match_cost(alignment->matches[i]) : 0;
    progress->done = 0;
    progress->total = total;

    const Device *device = place->device;
    unsigned workers = device_fit_lanes(
        device, place->threads ? place->threads : device_default_workers(device), MATCH_BYTES);
    MatchQueue queue = {
        alignment, progress, 0,
        BUDGET_OF(LESSER((size_t)WHOLE_FLOWS_BUDGET, device_memory_left(device, workers, 0)))};
    if (!crew_run(device, workers, match_in_turn, &queue, error))
        return false;
    for (int input = 1; input < MAX_TERMS && alignment->models[input]; input++)
        report(alignment, input, &analysis->notes, &analysis->warnings);
    return true;
}

static void estimate(const Analysis *analysis, Work *work)
{
    const Alignment *alignment = (const Alignment *)analysis;
    for (size_t i = 0; i < alignment->count; i++)
        if (alignment->matches[i]->needed)
            match_estimate(alignment->matches[i], work);
}

static int compare_costliest_first(const void *a, const void *b)
{
    uint64_t first = match_cost(*(Match *const *)a), second = match_cost(*(Match *const *)b);
    return (first < second) - (first > second);
}

static Alignment *make_alignment(const Merger *merger, Arena *arena)
{
    Alignment *alignment =
        arena_copy(arena, &(Alignment){.analysis = {.run = align, .estimate = estimate}}, sizeof *alignment);
    bool ok =
        alignment && (alignment->matches = arena_alloc(arena, 2 * merger->models[0]->count, sizeof(Match *)));
    for (int input = 0; ok && input < merger->count; input++) {
        alignment->models[input] = merger->models[input];
        ok = input == 0 || find_groups(alignment, input, merger->plan, arena);
    }
    if (ok)
        qsort(alignment->matches, alignment->count, sizeof(Match *), compare_costliest_first);
    return ok ? alignment : NULL;
}

/* The outputs of a sweep share one alignment, as they do their inputs. */
bool merger_plan_rebasin(Merger *merger, Error *error)
{
    Plan *plan = merger->plan, *owner = plan->lender ? plan->lender : plan;
    if (settings_integer(merger->settings, "rebasin") == 0)
        return true;
    if (!blocks_unet_depth(plan->blocks.family))
        return fail(error, "--rebasin knows SD1, SD2 and SDXL, but these models are %s",
                    family_label(plan->blocks.family));
    if (!owner->analysis && !(owner->analysis = (Analysis *)make_alignment(merger, &owner->stream.arena)))
        return fail_memory(error);
    merger->alignment = (Alignment *)owner->analysis;
    plan->needs |= NEEDS_PRODUCTS;
    return true;
}

static const Placed *placed_of(const Merger *merger, int input, const Entry *entry)
{
    const Placed *placed = merger->alignment && input
                               ? &merger->alignment->placed[input][entry - merger->models[input]->entries]
                               : NULL;
    return placed && placed->match ? placed : NULL;
}

Source merger_source(const Merger *merger, int input, const Entry *entry, Window window)
{
    const TensorFile *file = &merger->models[input]->file;
    const Placed *placed = placed_of(merger, input, entry);
    return placed ? source_reordered(file, entry->tensor, &placed->reorder)
                  : source_from_file(file, entry->tensor, window);
}

void merger_note_reading(const Merger *merger, int input, const Entry *entry)
{
    const Placed *placed = placed_of(merger, input, entry);
    if (placed)
        placed->match->needed = true;
}
