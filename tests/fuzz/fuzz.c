#include "fuzz.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/unicode.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Path scratch;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count, (void)arguments;
    memory_init();
    append(scratch.text, sizeof scratch.text, "%s/sdbench-fuzz-XXXXXX",
           getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir);
    REQUIRE(mkdtemp(scratch.text) && clearenv() == 0 && setenv("HOME", scratch.text, 1) == 0);
    Error error;
    for (const char *const *folder = LIST(".config/sdbench", ".local/state/sdbench/jobs"); *folder; folder++)
        REQUIRE(path_make_folders(scratch_path(*folder).text, NULL, &error));
    return atexit(remove_scratch);
}

static int lowest_free_descriptor(void)
{
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    char *copy = xcalloc(size, 1);
    int before = lowest_free_descriptor();
    fuzz_one((char)*data, memcpy(copy, data + 1, size - 1), size - 1);
    REQUIRE(lowest_free_descriptor() == before);
    free(copy);
    return 0;
}

char *second_part(char *data, size_t size)
{
    return data + MIN(strlen(data) + 1, size);
}

Path scratch_path(const char *name)
{
    Path path = scratch;
    append(path.text, sizeof path.text, "/%s", name);
    return path;
}

Path scratch_write(const char *name, const void *data, size_t size)
{
    Path path = scratch_path(name);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    close(fd);
    return path;
}

void scratch_remove(const char *name)
{
    unlink(scratch_path(name).text);
}

bool explained(bool ok, Error *error)
{
    REQUIRE(ok || *error->message);
    *error->message = '\0';
    return ok;
}

char *check_printed(cJSON *json)
{
    REQUIRE(json);
    char *text = json_print(json, false);
    cJSON_Delete(json);
    Error error;
    REQUIRE(utf8_is_safe(text) && (json = json_parse_copy(text, SIZE_MAX, &error)));
    cJSON_Delete(json);
    return text;
}

void check_settings(const Settings *settings)
{
    for (size_t i = 0; i < settings->count; i++) {
        const Setting *setting = &settings->items[i];
        Error error;
        const char *standard = option_validate(setting->option, setting->text, &error);
        REQUIRE(standard && strcmp(standard, setting->text) == 0);
    }
}
