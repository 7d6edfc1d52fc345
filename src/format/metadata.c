#include "format/metadata.h"

#include <fnmatch.h>
#include <string.h>

bool metadata_set(cJSON *metadata, const char *key, const char *value)
{
    for (cJSON *item = metadata ? metadata->child : NULL, *next; item; item = next) {
        next = item->next;
        if (strcmp(item->string, key) == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(metadata, item));
    }
    return json_put(metadata, key, cJSON_CreateString(value));
}

void metadata_drop(cJSON *metadata, const char *glob)
{
    for (cJSON *item = metadata->child, *next; item; item = next) {
        next = item->next;
        if (fnmatch(glob, item->string, 0) == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(metadata, item));
    }
}

cJSON *metadata_inherit(const cJSON *metadata)
{
    cJSON *copy = cJSON_Duplicate(metadata, true);
    if (copy) {
        metadata_drop(copy, "sshs_*hash");
        metadata_drop(copy, "modelspec.hash_*");
        metadata_drop(copy, QUANTISATION_KEY);
    }
    return copy;
}
