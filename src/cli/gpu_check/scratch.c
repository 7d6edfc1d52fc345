/* The folder for the check's models, which can take gigabytes. A locked file marks it as the check's and in
 * use. */
#include "cli/gpu_check/internal.h"

#include "base/path.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define FOLDER_PREFIX "gpu-check-"
#define LOCK_NAME "sdbench-scratch.lock"

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* Returns a descriptor, or -1 if the file is missing or another process has it. */
static int lock_folder(const char *folder, int flags)
{
    char *path = path_join(folder, LOCK_NAME);
    int fd = path ? open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600) : -1;
    free(path);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    close(fd);
    return -1;
}

void scratch_close(ScratchFolder *scratch)
{
    if (scratch->lock >= 0) {
        nftw(scratch->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        close(scratch->lock);
    }
    free(scratch->path);
}

static void remove_abandoned(const char *parent)
{
    DIR *listing = opendir(parent);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        ScratchFolder old = {
            starts_with(entry->d_name, FOLDER_PREFIX) ? path_join(parent, entry->d_name) : NULL, -1};
        if (old.path)
            old.lock = lock_folder(old.path, 0);
        scratch_close(&old);
    }
    if (listing)
        closedir(listing);
}

bool scratch_open(ScratchFolder *scratch, const char *parent, Error *error)
{
    remove_abandoned(parent);
    char *pattern = path_join(parent, FOLDER_PREFIX "XXXXXX");
    *scratch = (ScratchFolder){pattern && mkdtemp(pattern) ? realpath(pattern, NULL) : NULL, -1};
    bool ok = (scratch->path && (scratch->lock = lock_folder(scratch->path, O_CREAT)) >= 0) ||
              fail_errno(error, "cannot create a folder in %s", parent);
    free(pattern);
    if (!ok)
        scratch_close(scratch);
    return ok;
}
