#include "format/output.h"

#include "base/path.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool fail_exists(const char *path, Error *error)
{
    return fail(error, "%s exists; use --force to replace it", path);
}

/* Some FUSE file systems report no size at all. */
static uint64_t free_bytes(const char *folder)
{
    struct statvfs disk;
    return statvfs(folder, &disk) == 0 && disk.f_blocks > 0 ? (uint64_t)disk.f_bavail * disk.f_frsize
                                                            : UINT64_MAX;
}

static bool check_folder(const char *path, const char *folder, uint64_t bytes, Error *error)
{
    if (access(folder, W_OK | X_OK) != 0)
        return fail_errno(error, "%s: cannot write in the folder %s", path, folder);
    if (free_bytes(folder) >= bytes)
        return true;
    part_remove_abandoned(folder);
    uint64_t available = free_bytes(folder);
    return available >= bytes || fail(error, "%s: not enough space: %s needed, %s free", path,
                                      format_size(bytes).text, format_size(available).text);
}

bool output_check(const char *path, uint64_t bytes, bool replace, Error *error)
{
    struct stat status;
    if (stat(path, &status) == 0) {
        if (!S_ISREG(status.st_mode))
            return fail(error, "%s exists and is not a regular file", path);
    } else if (errno != ENOENT) {
        return fail_errno(error, "%s", path);
    }
    if (!replace && path_exists(path))
        return fail_exists(path, error);
    char *folder = path_folder(path);
    bool ok = folder ? check_folder(path, folder, bytes, error) : fail_memory(error);
    free(folder);
    return ok;
}

static Label descriptor_path(int fd)
{
    Label path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* An unnamed file vanishes with the process. NFS and FUSE have none, and naming one takes /proc. */
static bool create(Output *output, const char *folder)
{
    if (access(descriptor_path(output->folder_fd).text, F_OK) == 0)
        output->fd = openat(output->folder_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (output->fd < 0) {
        part_remove_abandoned(folder);
        output->fd = part_create(output->folder_fd, &output->part);
    }
    return output->fd >= 0;
}

bool output_open(Output *output, const char *path, uint64_t size, OutputPolicy policy, Error *error)
{
    *output = (Output){.path = path, .policy = policy, .fd = -1, .folder_fd = -1};
    char *folder = path_folder(path);
    if (!folder)
        return fail_memory(error);
    output->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok =
        (output->folder_fd >= 0 && create(output, folder)) || fail_errno(error, "cannot create %s", path);
    free(folder);

    /* Reserving finds a full disk at once, and makes the writes faster. */
    if (ok && size > 0 && fallocate(output->fd, 0, 0, (off_t)size) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return fail_errno(error, "cannot write %s (%s)", path, format_size(size).text);
    return ok;
}

bool output_write(const Output *output, uint64_t offset, const void *data, size_t size, Error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = pwrite(output->fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (wrote == 0)
            errno = ENOSPC; /* how some FUSE file systems say it */
        if (wrote <= 0 && errno != EINTR)
            return fail_errno(error, "cannot write %s", output->path);
        if (wrote > 0)
            done += (size_t)wrote;
    }
    return true;
}

void output_write_back(const Output *output, uint64_t offset, uint64_t size)
{
    if (output->policy.sync)
        sync_file_range(output->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

bool output_flush(const Output *output, Error *error)
{
    /* Network file systems report failed writes on close, which a duplicate triggers without ending use. */
    return ((!output->policy.sync || fsync(output->fd) == 0) && close(dup(output->fd)) == 0) ||
           fail_errno(error, "cannot write %s", output->path);
}

static int link_unnamed(const Output *output, const char *name)
{
    return linkat(AT_FDCWD, descriptor_path(output->fd).text, output->folder_fd, name, AT_SYMLINK_FOLLOW);
}

static bool take_name_replacing(Output *output, const char *name)
{
    if (!output->part.text[0] &&
        (!part_invent_name(&output->part) || link_unnamed(output, output->part.text) != 0))
        return false;
    return renameat(output->folder_fd, output->part.text, output->folder_fd, name) == 0;
}

static bool take_free_name(Output *output, const char *name)
{
    int folder = output->folder_fd;
    if (!output->part.text[0])
        return link_unnamed(output, name) == 0;
    if (renameat2(folder, output->part.text, folder, name, RENAME_NOREPLACE) == 0)
        return true;
    if (errno != EEXIST && linkat(folder, output->part.text, folder, name, 0) == 0)
        return true;
    if (errno == EEXIST || faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        errno = EEXIST;
        return false;
    }
    /* Mounted cloud drives can do neither, which leaves looking first. */
    return take_name_replacing(output, name);
}

/* When NFS repeats a link or a rename whose answer was lost, it reports the failure of the repeat. */
static bool has_name(const Output *output, const char *name)
{
    int cause = errno;
    struct stat own, named;
    bool same = fstat(output->fd, &own) == 0 &&
                fstatat(output->folder_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
                own.st_ino == named.st_ino && own.st_dev == named.st_dev;
    errno = cause;
    return same;
}

bool output_commit(Output *output, Error *error)
{
    const char *name = path_name(output->path);
    struct stat earlier;
    if (output->policy.replace && fstatat(output->folder_fd, name, &earlier, 0) == 0)
        fchmod(output->fd, earlier.st_mode & 0777); /* a private file stays private */

    if (!(output->policy.replace ? take_name_replacing(output, name) : take_free_name(output, name)) &&
        !has_name(output, name))
        return errno == EEXIST ? fail_exists(output->path, error)
                               : fail_errno(error, "cannot create %s", output->path);
    if (output->policy.sync && fsync(output->folder_fd) != 0 && errno != EINVAL && errno != ENOTSUP)
        return fail_errno(error, "%s is written, but its folder could not be synced", output->path);
    return true;
}

void output_close(Output *output)
{
    if (!output->path)
        return;
    if (output->fd >= 0)
        close(output->fd);
    if (output->fd >= 0 && output->part.text[0])
        unlinkat(output->folder_fd, output->part.text, 0);
    if (output->folder_fd >= 0)
        close(output->folder_fd);
    *output = (Output){0};
}

bool output_save(const char *path, const void *data, size_t size, OutputPolicy policy, Error *error)
{
    Output output;
    bool ok = output_open(&output, path, size, policy, error) &&
              output_write(&output, 0, data, size, error) && output_flush(&output, error) &&
              output_commit(&output, error);
    output_close(&output);
    return ok;
}

bool output_save_json(const char *path, cJSON *json, OutputPolicy policy, Error *error)
{
    char *target = realpath(path, NULL);
    char *text = json && (target || errno != ENOMEM) ? json_print(json, true) : NULL;
    cJSON_Delete(json);
    size_t length = text ? strlen(text) : 0;
    if (text)
        text[length++] = '\n';
    bool ok = text ? output_save(target ? target : path, text, length, policy, error) : fail_memory(error);
    free(text);
    free(target);
    return ok;
}
