/* sdbench families: the families that are known, built in or the user's own, and the file of one. */
#include "base/path.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "family/blocks.h"

#include <stdlib.h>
#include <string.h>

static void list(bool as_json)
{
    cJSON *json = cJSON_CreateObject(), *families = cJSON_AddArrayToObject(json, "families");
    if (!as_json)
        print_line(stdout, "%-13s %-15s %s", "id", "family", "blocks of its largest model");
    for (Family family = 0; family < family_count(); family++) {
        const FamilyTraits *traits = family_traits(family);
        char names[400] = "";
        blocks_describe_family(family, names, sizeof names);
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(families, entry);
        cJSON_AddStringToObject(entry, "id", traits->id);
        cJSON_AddStringToObject(entry, "label", traits->label);
        cJSON_AddStringToObject(entry, "blocks", names);
        cJSON_AddItemToObject(entry, "file",
                              traits->path ? json_from_path(traits->path) : cJSON_CreateNull());
        if (!as_json)
            print_line(stdout, "%-13s %-15s %s%s%s", traits->id, traits->label, names,
                       traits->path ? "; from " : "", traits->path ? traits->path : "");
    }
    cJSON_AddItemToObject(json, "problems", json_from_lines(family_problems()));
    if (as_json)
        print_json(json);
    else
        cJSON_Delete(json);
}

static bool show(const char *id, bool as_json, Error *error)
{
    Family family;
    if (!family_require(id, &family, error))
        return false;
    if (family == FAMILY_UNKNOWN)
        return fail(error, "no file describes an unknown model; its blocks are its numbered layers");
    char *text = json_print(family_json(family), !as_json);
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' '; /* cJSON's indentation */
    puts(text);
    free(text);
    return true;
}

static bool run(const Settings *settings, Error *error)
{
    const Lines *ids = &settings->operands;
    bool as_json = settings_given(settings, "json");
    if (ids->count > 1)
        return fail_usage(error, "families takes nothing, or one family's id");
    print_warnings(family_problems());
    if (ids->count)
        return show(ids->items[0], as_json, error);
    list(as_json);
    char *folder = as_json ? NULL : path_in_xdg(XDG_DATA, "families", error);
    if (folder) {
        print_line(stdout, "%s", "");
        print_line(stdout, "To add a family, put its file in %s.", folder);
    }
    free(folder);
    return as_json || !family_problems()->count ||
           fail(error, "not every family file can be used; see the warnings");
}

const Command families_command = {
    .name = "families",
    .operands = "[ID]",
    .summary = "list the model families and their blocks, or print the file that describes one",
    .tables = (const Option *const[]){json_options, NULL},
    .run = run,
};
