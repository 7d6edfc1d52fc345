/* PyTorch's files: a pickle in a sound archive, or any bytes as a zip or legacy file. */
#include "models.h"

#include "format/torch/zip_records.h"

#include <string.h>

enum {
    STORAGE_BYTES = 16 << 10
};

/* Its checksums are 0, which the reader accepts, and the storages "0" to "3" share their bytes. */
static Path write_archive(const char *pickle, size_t size)
{
    static const char *const names[] = {"m/data.pkl", "m/data/0", "m/data/1", "m/data/2", "m/data/3"};
    static unsigned char storage[STORAGE_BYTES];
    for (size_t i = 0; !storage[STORAGE_BYTES - 1] && i < STORAGE_BYTES; i++)
        storage[i] = (unsigned char)(1 + i % 251);
    char *bytes;
    size_t length;
    FILE *out = open_memstream(&bytes, &length);
    const LocalHeader local = {.signature = LOCAL_SIGNATURE};
    fwrite(&local, sizeof local, 1, out);
    fwrite(pickle, 1, size, out);
    fwrite(&local, sizeof local, 1, out);
    fwrite(storage, 1, sizeof storage, out);
    End end = {END_SIGNATURE, .count = COUNT_OF(names), .offset = (uint32_t)ftell(out)};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint32_t stored = i ? STORAGE_BYTES : (uint32_t)size;
        CentralHeader header = {
            CENTRAL_SIGNATURE,
            .entry = {.stored_size = stored, .size = stored, .name_length = (uint16_t)strlen(names[i])},
            .offset = i ? (uint32_t)(sizeof local + size) : 0};
        fwrite(&header, sizeof header, 1, out);
        fputs(names[i], out);
    }
    end.size = (uint32_t)ftell(out) - end.offset;
    fwrite(&end, sizeof end, 1, out);
    fclose(out);
    Path path = scratch_write("model.pt", bytes, length);
    free(bytes);
    return path;
}

void fuzz_one(char mode, char *data, size_t size)
{
    if (mode == 'p')
        check_model(write_archive(data, size).text);
    else if (mode == 'f')
        check_model(scratch_write("model.pt", data, size).text);
}
