#include "ops/rewrite/ranks.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

enum {
    HIGHEST_RANK = 1 << 16
};

static bool parse_keep(const char *text, Keep *keep, Error *error)
{
    static const char *const names[][2] = {[KEEP_FRO] = {"fro", "sv_fro"},
                                           [KEEP_SUM] = {"sum", "sv_cumulative"},
                                           [KEEP_RATIO] = {"ratio", "sv_ratio"}};
    size_t length = strcspn(text, ":=");
    *keep = (Keep){KEEP_ALL, 0};
    for (KeepKind kind = KEEP_FRO; kind <= KEEP_RATIO; kind++)
        for (int i = 0; i < 2; i++)
            if (strlen(names[kind][i]) == length && strncasecmp(text, names[kind][i], length) == 0)
                keep->kind = kind;
    if (keep->kind == KEEP_ALL || !text[length] || !parse_number(text + length + 1, &keep->value))
        return fail_usage(error, "\"%.40s\" is not fro:P, sum:P or ratio:P, as in fro:0.95", text);
    return keep->kind == KEEP_RATIO
               ? keep->value >= 1 ||
                     fail_usage(error, "ratio keeps values down to the largest over P, so P is 1 or more")
               : (keep->value > 0 && keep->value <= 1) ||
                     fail_usage(error, "the share to keep is above 0 and at most 1, as in fro:0.95");
}

static bool check_keep(const char *text, Error *error)
{
    return parse_keep(text, &(Keep){0}, error);
}

const Option rank_options[] = {
    {.name = "rank",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .help = "the highest rank to write",
     .lowest = 1,
     .highest = HIGHEST_RANK},
    {.name = "conv-rank",
     .type = OPTION_INTEGER,
     .flags = OPTION_STORED,
     .value_name = "N",
     .help = "the same for 3x3 convolutions",
     .lowest = 1,
     .highest = HIGHEST_RANK},
    {.name = "keep",
     .type = OPTION_TEXT,
     .flags = OPTION_STORED,
     .value_name = "HOW:P",
     .help = "a rank for each module: fro:0.95, sum:0.8 or ratio:10",
     .check = check_keep},
    {0},
};

Ranks ranks_from_settings(const Settings *settings)
{
    Ranks ranks = {.rank = (uint64_t)settings_integer(settings, "rank"),
                   .conv_rank = (uint64_t)settings_integer(settings, "conv-rank")};
    ranks.conv_rank = ranks.conv_rank ? ranks.conv_rank : ranks.rank;
    Error ignored;
    if (settings_given(settings, "keep"))
        parse_keep(settings_text(settings, "keep"), &ranks.keep, &ignored);
    return ranks;
}

bool ranks_limit_any(const Ranks *ranks)
{
    return ranks->conv_rank || ranks->keep.kind != KEEP_ALL;
}

size_t ranks_choose(Keep keep, const double *values, size_t count, double squares, size_t most)
{
    if (keep.kind == KEEP_ALL)
        return most;
    double wanted = keep.kind == KEEP_FRO ? keep.value * keep.value * squares : 0, kept = 0;
    for (size_t i = 0; keep.kind == KEEP_SUM && i < count; i++)
        wanted += keep.value * values[i];
    size_t rank = 0;
    for (; rank < count && values[rank] > 0 &&
           (keep.kind == KEEP_RATIO ? values[rank] > values[0] / keep.value : kept < wanted);
         rank++)
        kept += keep.kind == KEEP_FRO ? values[rank] * values[rank] : values[rank];
    return CLAMP(rank, 1, most);
}
