/* Preset files of every format, and the store. */
#include "fuzz.h"

#include "weights/preset_import.h"
#include "weights/weights.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define STORE ".config/sdbench/" PRESETS_FILE

/* Saving would spend most of the time waiting for the disk. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

/* Its name must be enough to use it. */
static void check_preset(const Presets *presets, const Preset *preset)
{
    REQUIRE(preset->count > 0 && preset->count <= MAX_BLOCKS);
    for (int i = 0; i < preset->count; i++)
        REQUIRE(isfinite(preset->values[i]));
    Preset used = {0};
    Error error;
    REQUIRE(weights_parse_preset(preset->name, presets, &used, &error) &&
            preset_equal(&used, presets_find(presets, preset->name)));
    Blocks blocks;
    double weights[MAX_BLOCKS];
    preset_blocks(preset, &blocks);
    REQUIRE(weights_from_preset(preset, &(WeightContext){.blocks = &blocks}, weights, &error));
}

static void check_export(const Presets *presets)
{
    Path path = scratch_path("exported.json");
    Presets again = {0};
    Lines warnings = {0};
    Error error;
    REQUIRE(presets_write_json(presets, path.text, true, &error) &&
            preset_import_read(path.text, &again, false, &warnings, &error));
    REQUIRE(again.count == presets->count && warnings.count == 0);
    for (size_t i = 0; i < again.count; i++)
        REQUIRE(strcmp(again.items[i].name, presets->items[i].name) == 0 &&
                preset_equal(&again.items[i], &presets->items[i]));
    presets_free(&again);
}

/* Whatever their names, no weights are lost by adding them. */
static void check_adding(const Presets *presets)
{
    Presets stored;
    size_t added;
    Error error = {0};
    if (!explained(presets_add_all(presets, &added, NULL, &error), &error))
        return;
    presets_load(&stored);
    REQUIRE(!stored.unreadable);
    for (size_t k = 0; k < presets->count; k++) {
        bool found = false;
        for (size_t i = 0; !found && i < stored.count; i++)
            found = preset_nearly_equal(&presets->items[k], &stored.items[i]);
        REQUIRE(found);
    }
    presets_free(&stored);
}

static void fuzz_import(char mode, const char *data, size_t size)
{
    Presets presets = {0};
    Lines warnings = {0};
    Error error = {0};
    Path path = scratch_write("imported", data, size);
    if (explained(preset_import_read(path.text, &presets, mode == 'k', &warnings, &error), &error)) {
        for (size_t i = 0; i < presets.count; i++)
            check_preset(&presets, &presets.items[i]);
        (mode == 'a' ? check_adding : check_export)(&presets);
    }
    lines_free(&warnings);
    presets_free(&presets);
}

/* A damaged store leaves the built-in presets, and is never overwritten. */
static void fuzz_store(const char *data, size_t size)
{
    Presets presets;
    Error error = {0};
    scratch_write(STORE, data, size);
    presets_load(&presets);
    REQUIRE(presets.count);
    explained(!presets.unreadable, &presets.problem);
    for (size_t i = 0; !presets.items[i].built_in; i++)
        check_preset(&presets, &presets.items[i]);
    REQUIRE(explained(presets_save(&(Preset){"flat", .count = 1}, NULL, &error), &error) !=
            presets.unreadable);
    presets_free(&presets);
}

void fuzz_one(char mode, char *data, size_t size)
{
    if (mode == 'i' || mode == 'k' || mode == 'a')
        fuzz_import(mode, data, size);
    else if (mode == 's')
        fuzz_store(data, size);
    scratch_remove(STORE);
}
