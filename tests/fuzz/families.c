/* A user's family file, and then names to look up in it, one on each line. */
#include "fuzz.h"

#include "family/internal.h"

#include <string.h>

static void look_up(const FamilyDescription *description, const char *name)
{
    MappedName mapped;
    const Component *denoiser = description->traits.components;
    for (int nth = 0; name_to_key(denoiser, name, nth, &mapped); nth++) {
        RowShare share = mapped.arrangement.of_native;
        REQUIRE(share.count && share.first + share.count <= share.total);
        REQUIRE(strncmp(mapped.name, denoiser->prefix, strlen(denoiser->prefix)) == 0);
    }
    if (layer_to_key(denoiser, layer_path(name, strlen(name)), 0, &mapped))
        REQUIRE(strlen(mapped.name) < sizeof mapped.name);
    layer_to_key_start(denoiser, name, &mapped);
    int number = 0;
    REQUIRE(!block_rule_of(description, name, &number) || number >= 0);
}

void fuzz_one(char mode, char *data, size_t size)
{
    (void)mode;
    char *names = second_part(data, size);
    Error error = {0};
    Arena arena = {0};
    FamilyFile file = {.json = json_parse(data, 5000, &error), .id = "fuzzed", .path = "fuzzed.json"};
    FamilyDescription description;
    FamilyReader reader = {&arena, &(FamilyFiles){&file, 1}, &error};
    bool ok = file.json && family_read(&reader, &file, &description);
    explained(ok, &error);
    for (const char *name; ok && (name = strsep(&names, "\n"));)
        look_up(&description, name);
    cJSON_Delete(file.json);
    arena_free(&arena);
}
