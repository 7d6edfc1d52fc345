/* The sums of earlier passes, kept under $XDG_CACHE_HOME by the identity of the files. */
#include "analysis/internal.h"

#include "base/array.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "format/output.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Raise the version with any change to what is summed, or to the types that hold it. */
enum {
    VERSION = 3,
    LIMIT_BYTES = 32 << 20,
    TICK_MICROSECONDS = 12000 /* the kernel stamps files by a clock that may lag this much */
};

typedef struct {
    uint64_t device, inode, size, modified, changed;
} Identity;

/* A file is this, each reading's sums, and a checksum. */
typedef struct {
    uint64_t version, count;
    Identity files[MAX_COMPARED]; /* sorted */
} Heading;

typedef struct {
    Heading heading;
    int order[MAX_COMPARED]; /* of each input among the sorted files */
    char *path;
    size_t size;
} CacheEntry;

#define SUMS_BYTES sizeof(((Reading *)NULL)->sums)

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t checksum(const void *data, size_t size)
{
    assert(size % sizeof(uint64_t) == 0);
    uint64_t sum = 0, word;
    for (size_t i = 0; i < size; i += sizeof word)
        sum = random_bits(sum, *(uint64_t *)memcpy(&word, (const char *)data + i, sizeof word));
    return sum;
}

/* Shards count as a change to their index. */
static Identity identify(const TensorFile *file)
{
    Identity identity = {0};
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++) {
        const struct stat *status = &part->status;
        identity = (Identity){status->st_dev, status->st_ino, (uint64_t)status->st_size,
                              nanoseconds(status->st_mtim),
                              nanoseconds(status->st_ctim) ^ checksum(&identity, sizeof identity)};
    }
    return identity;
}

/* Nothing on the disk stands for the result of a recipe. */
static bool are_files(const Model *const *models, int inputs)
{
    bool files = true;
    for (int k = 0; k < inputs; k++)
        files &= !models[k]->file.compute;
    return files;
}

/* The files are sorted, so that A with B and B with A share an entry. */
static CacheEntry locate(const Model *const *models, int inputs, size_t count)
{
    CacheEntry entry = {.heading.version = VERSION,
                        .heading.count = count,
                        .size = sizeof(Heading) + count * SUMS_BYTES + sizeof(uint64_t)};
    Identity files[MAX_COMPARED];
    for (int k = 0; k < inputs; k++)
        files[k] = identify(&models[k]->file);
    for (int k = 0; k < inputs; k++) {
        for (int j = 0; j < inputs; j++) {
            int order = memcmp(&files[j], &files[k], sizeof files[k]);
            entry.order[k] += order < 0 || (order == 0 && j < k);
        }
        entry.heading.files[entry.order[k]] = files[k];
    }
    char name[48] = "";
    append(name, sizeof name, "sums/%016" PRIx64, checksum(&entry.heading, sizeof entry.heading));
    Error ignored;
    entry.path = path_in_xdg(XDG_CACHE, name, &ignored);
    return entry;
}

static void exchange(double *own, double *stored, bool storing)
{
    *(storing ? stored : own) = *(storing ? own : stored);
}

/* Copies one reading's sums to or from the order of the sorted files. */
static void transfer(const CacheEntry *entry, int inputs, void *sums, void *record, bool storing)
{
    memcpy(storing ? record : sums, storing ? sums : record, SUMS_BYTES);
    Distances *own = sums, *stored = record;
    for (int k = 0; inputs > 1 && k < inputs; k++) {
        exchange(&own->squares[k], &stored->squares[entry->order[k]], storing);
        for (int j = 0; j < k; j++)
            exchange(&own->between[PAIR(j, k)],
                     &stored->between[EITHER_PAIR(entry->order[j], entry->order[k])], storing);
    }
}

bool cache_load(const Model *const *models, int inputs, Reading *readings, size_t count)
{
    if (!are_files(models, inputs))
        return false;
    CacheEntry entry = locate(models, inputs, count);
    Error ignored;
    size_t size = 0, body = entry.size - sizeof(uint64_t);
    char *data = entry.path ? file_read_all(entry.path, entry.size, &size, &ignored) : NULL;
    bool found = data && size == entry.size && memcmp(data, &entry.heading, sizeof entry.heading) == 0 &&
                 memcmp(data + body, &(uint64_t){checksum(data, body)}, sizeof(uint64_t)) == 0;
    for (size_t i = 0; found && i < count; i++) {
        transfer(&entry, inputs, &readings[i].sums, data + sizeof(Heading) + i * SUMS_BYTES, false);
        readings[i].done = true;
    }
    if (found)
        utimensat(AT_FDCWD, entry.path, NULL, 0);
    free(data);
    free(entry.path);
    return found;
}

bool cache_settle(const Model *const *models, int inputs)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const TensorFile *part;
    for (int k = 0; k < inputs; k++) {
        for (size_t i = 0; (part = tensor_file_part(&models[k]->file, i)); i++) {
            struct timespec changed = part->status.st_ctim;
            if (changed.tv_nsec == 0 && llabs(now.tv_sec - changed.tv_sec) <= 2)
                return false; /* the file system counts in whole seconds */
            if (nanoseconds(now) - nanoseconds(changed) < (uint64_t)TICK_MICROSECONDS * 1000)
                usleep(TICK_MICROSECONDS);
        }
    }
    return are_files(models, inputs);
}

typedef struct {
    Label name;
    uint64_t used, size;
} CacheRecord;

static int compare_newest_first(const void *a, const void *b)
{
    return (((const CacheRecord *)a)->used < ((const CacheRecord *)b)->used) -
           (((const CacheRecord *)a)->used > ((const CacheRecord *)b)->used);
}

/* A small entry counts as 32 KiB, which limits their number too. */
static void evict(const char *folder)
{
    DIR *directory = opendir(folder);
    if (!directory)
        return;
    CacheRecord *items = NULL;
    size_t count = 0;
    struct stat status;
    for (struct dirent *file; (file = readdir(directory));) {
        if (strlen(file->d_name) != 16 || fstatat(dirfd(directory), file->d_name, &status, 0) != 0)
            continue;
        ARRAY_GROW(items, count);
        items[count] = (CacheRecord){.used = nanoseconds(status.st_mtim),
                                     .size = (uint64_t)MAX(status.st_size, 32 << 10)};
        stpcpy(items[count++].name.text, file->d_name);
    }
    sort_unless_sorted(items, count, sizeof *items, compare_newest_first);
    uint64_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if ((kept += items[i].size) > LIMIT_BYTES)
            unlinkat(dirfd(directory), items[i].name.text, 0);
    free(items);
    closedir(directory);
}

void cache_store(const Model *const *models, int inputs, const Reading *readings, size_t count)
{
    assert(are_files(models, inputs));
    CacheEntry entry = locate(models, inputs, count);
    char *folder = entry.path ? path_folder(entry.path) : NULL, *data = xcalloc(entry.size, 1);
    Error ignored;
    if (folder && path_make_folders(folder, NULL, &ignored)) {
        size_t body = entry.size - sizeof(uint64_t);
        memcpy(data, &entry.heading, sizeof entry.heading);
        for (size_t i = 0; i < count; i++)
            transfer(&entry, inputs, (void *)&readings[i].sums, data + sizeof(Heading) + i * SUMS_BYTES,
                     true);
        memcpy(data + body, &(uint64_t){checksum(data, body)}, sizeof(uint64_t));
        output_save(entry.path, data, entry.size, (OutputPolicy){.replace = true}, &ignored);
        evict(folder);
    }
    free(data);
    free(folder);
    free(entry.path);
}
