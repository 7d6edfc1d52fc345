#include "ops/rewrite/writer.h"

#include "base/json.h"
#include "ops/rewrite/join.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    Analysis analysis;
    Manuscript manuscript;
    Draft *planned; /* a retry on the CPU starts from these */
    Output spool;
    uint64_t spool_size, seed;
} Writer;

static void compute_one(void *context, Algebra *algebra, size_t index)
{
    Writer *writer = context;
    Draft *draft = &writer->manuscript.drafts[index];
    *draft = writer->planned[index];
    draft_compute(draft, algebra, &writer->spool, writer->seed);
}

static void close_spool(Analysis *analysis)
{
    output_close(&((Writer *)analysis)->spool);
}

static bool run(Analysis *analysis, const Workplace *place, Error *error)
{
    Writer *writer = (Writer *)analysis;
    const Sink *sink = &place->stream->sinks[place->sink];
    Pieces pieces = {writer->manuscript.count, compute_one, writer, 0};
    for (size_t i = 0; i < pieces.count; i++)
        pieces.largest = GREATER(pieces.largest, draft_memory(&writer->planned[i]));
    close_spool(analysis);
    return output_open(&writer->spool, sink->path, writer->spool_size, (OutputPolicy){0}, error) &&
           analysis_share(place, &pieces, error) &&
           writer_add_tensors(&writer->manuscript, &writer->spool, place->stream, place->sink, error) &&
           (sink->count ||
            fail(error,
                 "the models do not differ in any layer that a LoRA covers, so there is nothing to extract"));
}

static void estimate(const Analysis *analysis, Work *work)
{
    const Writer *writer = (const Writer *)analysis;
    for (size_t i = 0; i < writer->manuscript.count; i++)
        draft_estimate(&writer->planned[i], work);
}

static double error_of(double lost, double squares)
{
    return squares > 0 ? sqrt(lost / squares) : 0;
}

static void note_ranks(const Manuscript *manuscript, const char *bound, Lines *notes)
{
    uint64_t least = UINT64_MAX, most = 0, sum = 0, count = 0;
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        least = draft->rank ? LESSER(least, draft->rank) : least;
        most = GREATER(most, draft->rank);
        sum += draft->rank;
        count += draft->rank > 0;
    }
    if (count && (least == most || *bound))
        lines_add(notes, "%-8s %s%" PRIu64 " in %" PRIu64 " module%s", "ranks", bound, most, count,
                  PLURAL(count));
    else if (count)
        lines_add(notes, "%-8s %" PRIu64 " to %" PRIu64 " in %" PRIu64 " modules, %.1f on average", "ranks",
                  least, most, count, (double)sum / (double)count);
}

/* Whether only the analysis will know the ranks. */
static bool is_open_ended(const Manuscript *manuscript)
{
    bool open = false;
    for (size_t i = 0; i < manuscript->count; i++)
        open |= manuscript->drafts[i].keep.kind != KEEP_ALL || manuscript->drafts[i].tuned.read;
    return open;
}

static bool conclude(Analysis *analysis, const Workplace *place, cJSON *findings, Error *error)
{
    (void)place;
    const Manuscript *manuscript = &((Writer *)analysis)->manuscript;
    const Draft *worst = NULL;
    double squares = 0, lost = 0;
    size_t unchanged = 0, exact = 0;
    cJSON *modules = cJSON_CreateArray();
    bool ok = json_put(findings, "modules", modules);
    for (const Draft *draft = manuscript->drafts; ok && draft < manuscript->drafts + manuscript->count;
         draft++) {
        bool fitted = draft->form == FORM_FITTED;
        exact += !fitted;
        if (fitted && !draft->rank) {
            unchanged++;
            continue;
        }
        squares += draft->squares;
        lost += draft->lost;
        if (fitted &&
            (!worst || error_of(draft->lost, draft->squares) > error_of(worst->lost, worst->squares)))
            worst = draft;
        cJSON *module = cJSON_CreateObject();
        ok = json_push(modules, module) && json_put(module, "name", cJSON_CreateString(draft->name)) &&
             json_put(module, "rank", json_exact_number(draft->rank ? (double)draft->rank : NAN)) &&
             json_put(module, "error", json_exact_number(error_of(draft->lost, draft->squares)));
    }
    if (is_open_ended(manuscript))
        note_ranks(manuscript, "", &analysis->notes);
    if (unchanged)
        lines_add(&analysis->notes, "%-8s %zu layer%s, which %s left out", "equal", unchanged,
                  PLURAL(unchanged), unchanged == 1 ? "is" : "are");
    if (worst) {
        lines_add(&analysis->notes, "%-8s an error of %.3g%% of the change%s", "fit",
                  100 * error_of(lost, squares),
                  worst->tuned.read ? " in the layers that a LoRA covers"
                  : exact           ? " in the modules that were cut"
                                    : "");
        lines_add(&analysis->notes, "%-8s %.3g%% in %s", "worst", 100 * error_of(worst->lost, worst->squares),
                  worst->name);
    }
    return (ok && json_put(findings, "error", json_exact_number(error_of(lost, squares)))) ||
           fail_memory(error);
}

/* diffusers reads a kohya file whose attention modules differ in alpha wrongly, so all get one: that of a
 * majority, if there is one, which Boyer and Moore's vote finds. */
static void share_alpha(const Manuscript *manuscript)
{
    double alpha = 0;
    size_t lead = 0;
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        if (draft->rank && draft->has_alpha) {
            alpha = lead ? alpha : draft->alpha;
            lead = draft->alpha == alpha ? lead + 1 : lead - 1;
        }
    }
    for (size_t i = 0; i < manuscript->count; i++)
        manuscript->drafts[i].alpha = alpha;
}

bool writer_plan(const Manuscript *manuscript, const Ranks *ranks, const Settings *settings, Plan *plan,
                 Error *error)
{
    Arena *arena = &plan->stream.arena;
    Writer *writer = arena_alloc(arena, 1, sizeof *writer);
    if (!writer)
        return fail_memory(error);
    *writer = (Writer){{run, conclude, close_spool, estimate, .reshapes = true},
                       *manuscript,
                       .seed = (uint64_t)settings_integer(settings, "seed")};
    bool fp8 = false;
    for (Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        draft_plan(draft, ranks, &writer->spool_size);
        plan->needs |=
            draft->form == FORM_FITTED || (draft->form == FORM_JOINED && !join_is_plain(&draft->weight))
                ? NEEDS_PRODUCTS
                : 0;
        fp8 |= draft->form != FORM_VERBATIM && DTYPE_IS_FP8(draft->dtype);
    }
    share_alpha(manuscript);
    if (!(writer->planned = arena_copy(arena, manuscript->drafts, manuscript->count * sizeof(Draft))))
        return fail_memory(error);
    if (fp8)
        lines_add(&plan->warnings,
                  "FP8 rounds each factor by several percent, and small values to 0; --dtype f16 does not");
    note_ranks(manuscript, is_open_ended(manuscript) ? "at most " : "", &plan->notes);
    plan->stream.sinks->analysis = &writer->analysis;
    plan->refuses_overflow = true;
    bool ok = writer_add_tensors(manuscript, NULL, &plan->stream, 0, error);
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++)
        plan->fates[draft->form == FORM_VERBATIM ? FATE_COPIED : FATE_COMPUTED][draft->part] +=
            draft->tensor_count;
    plan->fates[FATE_COPIED][PART_OTHER] += manuscript->loose_count;
    return ok;
}
