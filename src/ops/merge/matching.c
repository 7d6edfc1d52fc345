#include "ops/merge/matching.h"

#include "compute/assignment.h"
#include "stream/pass.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PANEL_DEPTH = 1024 /* values of each unit in one product */
};

/* Sums of the inner products of each of one model's units with each of the other's. */
typedef struct {
    const Match *match;
    size_t units;
    const Backend *backend;
    Lane *lane;
    Progress *progress;
    Buffer panels[2], scores[MAX_ORDERS];
    bool started[MAX_ORDERS];
    Error *error;
} Scorer;

uint64_t match_cost(const Match *match)
{
    uint64_t cost = 0;
    for (int i = 0; i < match->groups->member_count; i++)
        cost += match->groups->members[i].entry->tensor->elements * match->groups->units;
    return cost;
}

size_t match_bytes(const Match *match)
{
    size_t units = match->groups->units;
    return units * ((size_t)2 * PANEL_DEPTH + (size_t)match->groups->order_count * units) * sizeof(float);
}

/* Both models' panels go up as F32, and the scores come down. */
void match_estimate(const Match *match, Work *work)
{
    double cost = (double)match_cost(match), values = cost / (double)match->groups->units;
    work_add_products(work, cost, DTYPE_F32);
    work->transferred += 2 * sizeof(float) * values + (double)match_bytes(match);
    work->pinned += (double)match_bytes(match);
    work->waits += values / (double)(match->groups->units * PANEL_DEPTH) + 1;
}

static bool read_panel(const Scorer *scorer, int side, int member, Window window, size_t count, float *out)
{
    const Match *match = scorer->match;
    Source source = source_from_file(&match->models[side]->file,
                                     match->groups[side].members[member].entry->tensor, window);
    return pass_sample(&source, count, 1, count, out, scorer->error);
}

/* The panels hold a row for each unit or, if `by_columns`, a column. */
static bool add_products(Scorer *scorer, int order, size_t depth, bool by_columns)
{
    size_t units = scorer->units, stride = by_columns ? units : depth;
    for (int side = 0; side < 2; side++)
        scorer->backend->upload(scorer->lane, &scorer->panels[side], 0, units * depth * sizeof(float));
    Product step = {units,
                    units,
                    depth,
                    {scorer->panels[0].device, stride, by_columns},
                    {scorer->panels[1].device, stride, !by_columns},
                    {scorer->scores[order].device, DTYPE_F32},
                    scorer->started[order]};
    scorer->started[order] = true;
    scorer->progress->done += units * units * depth;
    return scorer->backend->multiply(scorer->lane, &step, scorer->error) &&
           scorer->backend->finish(scorer->lane, &(Tally){0}, scorer->error) &&
           progress_check(scorer->progress, scorer->error);
}

static bool score_rows(Scorer *scorer, int member, size_t section)
{
    const UnitMember *about = &scorer->match->groups->members[member];
    size_t length = about->entry->tensor->elements / about->entry->tensor->shape[0];
    bool ok = true;
    for (size_t first = 0, depth; ok && first < length; first += depth) {
        depth = LESSER(length - first, PANEL_DEPTH);
        Window window = {section * scorer->units * length + first, depth < length ? depth : 0, length};
        for (int side = 0; ok && side < 2; side++)
            ok = read_panel(scorer, side, member, window, scorer->units * depth,
                            (float *)scorer->panels[side].host);
        ok = ok && add_products(scorer, about->orders[section] - '0', depth, false);
    }
    return ok;
}

/* A convolution's row has each unit's kernel together, and becomes a row for each place in the kernel. */
static bool score_columns(Scorer *scorer, int member)
{
    const UnitMember *about = &scorer->match->groups->members[member];
    size_t units = scorer->units, rows = about->entry->tensor->shape[0];
    size_t length = about->entry->tensor->elements / rows, kernel = length / units;
    float *row = malloc(length * sizeof *row);
    bool ok = row || fail_memory(scorer->error);
    for (size_t first = 0, count; ok && first < rows; first += count) {
        count = LESSER(rows - first, PANEL_DEPTH / kernel);
        for (int side = 0; ok && side < 2; side++) {
            float *panel = (float *)scorer->panels[side].host;
            ok = read_panel(scorer, side, member, (Window){.first = first * length}, count * length, panel);
            for (size_t r = 0; ok && kernel > 1 && r < count; r++, panel += length) {
                memcpy(row, panel, length * sizeof *row);
                for (size_t place = 0; place < kernel; place++)
                    for (size_t unit = 0; unit < units; unit++)
                        panel[place * units + unit] = row[unit * kernel + place];
            }
        }
        ok = ok && add_products(scorer, about->orders[0] - '0', count * kernel, true);
    }
    free(row);
    return ok;
}

static bool score_group(Scorer *scorer)
{
    const UnitGroup *group = scorer->match->groups;
    const Backend *backend = scorer->backend;
    size_t units = scorer->units;
    bool ok = true;
    for (int i = 0; ok && i < 2; i++)
        ok = backend->buffer_alloc(scorer->lane, units * PANEL_DEPTH * sizeof(float), &scorer->panels[i],
                                   scorer->error) &&
             (i >= group->order_count || backend->buffer_alloc(scorer->lane, units * units * sizeof(float),
                                                               &scorer->scores[i], scorer->error));
    for (int i = 0; ok && i < group->member_count; i++)
        for (size_t section = 0; ok && group->members[i].orders[section]; section++)
            ok = group->members[i].axis ? score_columns(scorer, i) : score_rows(scorer, i, section);
    for (int i = 0; ok && i < group->order_count; i++)
        backend->download(scorer->lane, &scorer->scores[i], 0, scorer->scores[i].size);
    return ok && backend->finish(scorer->lane, &(Tally){0}, scorer->error);
}

/* Well inside float32, so that the solver's sums stay finite too. */
static bool scores_are_finite(const Scorer *scorer)
{
    int outside = 0;
    for (int order = 0; order < scorer->match->groups->order_count; order++) {
        const float *scores = (const float *)scorer->scores[order].host;
#pragma omp simd reduction(| : outside)
        for (size_t i = 0; i < scorer->units * scorer->units; i++)
            outside |= !(fabsf(scores[i]) < 1e30F);
    }
    return !outside;
}

/* Matches the units of one bundle with those of another, and leaves the result in the first one's place. */
static bool pair_bundles(const Scorer *scorer, size_t place, size_t moved, float *score)
{
    const Match *match = scorer->match;
    size_t units = scorer->units, width = units / match->groups->bundles;
    double sum = 0, total;
    for (int order = 0; order < match->groups->order_count; order++) {
        Scores block = {(const float *)scorer->scores[order].host + (place * units + moved) * width, width,
                        units};
        uint32_t *columns = match->orders[order] + place * width;
        if (!assign_best(block, &scorer->progress->cancel, columns, &total))
            return false;
        sum += total;
        for (size_t i = 0; i < width; i++)
            columns[i] += (uint32_t)(moved * width);
    }
    *score = (float)sum;
    return true;
}

/* A pair of bundles is worth its best inner matching, so the two levels together are still the optimum. */
static bool choose_orders(const Scorer *scorer)
{
    size_t bundles = scorer->match->groups->bundles;
    float *worth = calloc(bundles * bundles, sizeof *worth);
    uint32_t *partners = calloc(bundles, sizeof *partners);
    bool ok = worth && partners;
    for (size_t i = 0; ok && bundles > 1 && i < bundles * bundles; i++)
        ok = pair_bundles(scorer, i / bundles, i % bundles, &worth[i]);
    ok = ok &&
         assign_best((Scores){worth, bundles, bundles}, &scorer->progress->cancel, partners, &(double){0});
    for (size_t place = 0; ok && place < bundles; place++)
        ok = pair_bundles(scorer, place, partners[place], &(float){0});
    free(worth);
    free(partners);
    return ok || (progress_check(scorer->progress, scorer->error) && fail_memory(scorer->error));
}

bool match_units(Match *match, const Backend *backend, Lane *lane, Progress *progress, Error *error)
{
    Scorer scorer = {match, match->groups->units, backend, lane, progress, .error = error};
    bool ok =
        score_group(&scorer) && ((match->not_finite = !scores_are_finite(&scorer)) || choose_orders(&scorer));
    for (int i = 0; i < 2; i++) {
        backend->buffer_free(lane, &scorer.panels[i]);
        backend->buffer_free(lane, &scorer.scores[i]);
    }
    return ok;
}
