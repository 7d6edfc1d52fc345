#include "ops/thin/damage.h"

#include "base/json.h"
#include "base/text.h"

#include <math.h>

Damage *damage_of(Damages *damages, int block)
{
    return &damages->blocks[block == NO_BLOCK ? MAX_BLOCKS : block];
}

void damage_add(Damage *sum, Damage more)
{
    *sum = (Damage){sum->values + more.values, sum->zeros + more.zeros, sum->squares + more.squares,
                    sum->lost + more.lost};
}

static bool report_one(const Damage *damage, const char *name, const char *remark, Lines *notes, cJSON *json)
{
    double error = damage->squares == 0 ? 0 : fabs(sqrt(damage->lost / damage->squares)); /* NaN stays NaN */
    lines_add(notes, "%-8s %7s %6.1f%% %6.2f%%%s%s", name, format_count(damage->values).text,
              100 * (double)damage->zeros / (double)GREATER(damage->values, 1), 100 * error,
              *remark ? " of " : "", remark);
    return json_put(json, "values", json_exact_number((double)damage->values)) &&
           json_put(json, "zeros", json_exact_number((double)damage->zeros)) &&
           json_put(json, "error", json_exact_number(error));
}

bool damage_report(const Damages *damages, const Blocks *blocks, const char *of_what, Lines *notes,
                   cJSON *findings)
{
    Damage total = {0};
    cJSON *list = cJSON_CreateArray();
    bool ok = json_put(findings, "blocks", list);
    lines_add(notes, "%-8s %7s %7s %7s", "block", "values", "zeros", "error");
    for (int i = 0; ok && i <= MAX_BLOCKS; i++) {
        const Damage *damage = &damages->blocks[i];
        if (!damage->values)
            continue;
        const char *name = i < blocks->count ? blocks->items[i].name : "other";
        cJSON *item = cJSON_CreateObject();
        ok = json_push(list, item) && json_put(item, "name", cJSON_CreateString(name)) &&
             report_one(damage, name, "", notes, item);
        damage_add(&total, *damage);
    }
    return ok && report_one(&total, "total", of_what, notes, findings);
}
