/* safetensors headers and indexes of shards, and all that inspecting reads from names and metadata. */
#include "models.h"

#include "format/safetensors/safetensors.h"

#include <string.h>

/* The header, one more byte of it, and then what follows the data's first NUL. */
static Path write_with_length(const char *name, char *data, size_t size, char last)
{
    uint64_t length = strlen(data) + 1;
    char *bytes = malloc(sizeof length + size + 1);
    REQUIRE(bytes);
    memcpy(mempcpy(bytes, &length, sizeof length), data, size + 1);
    bytes[sizeof length + length - 1] = last;
    Path path = scratch_write(name, bytes, sizeof length + MAX(size, length));
    free(bytes);
    return path;
}

static void check_alike(const TensorFile *a, const TensorFile *b)
{
    REQUIRE(a->count == b->count && a->warnings.count == b->warnings.count);
    for (size_t i = 0; i < a->count; i++) {
        const Tensor *first = &a->tensors[i], *second = &b->tensors[i];
        REQUIRE(strcmp(first->name, second->name) == 0 && first->dtype == second->dtype &&
                first->offset == second->offset && tensor_same_shape(first, second));
    }
    char *first = json_print(a->metadata, false), *second = json_print(b->metadata, false);
    REQUIRE(strcmp(first, second) == 0);
    free(first);
    free(second);
}

/* A line break at its end keeps a header from the quick scanner, and must change nothing else. */
static void fuzz_header(char *data, size_t size)
{
    Path scanned = write_with_length("scanned.safetensors", data, size, ' '),
         parsed = write_with_length("parsed.safetensors", data, size, '\n');
    TensorFile a, b;
    Error error;
    bool opened = tensor_file_open(&b, parsed.text, &error);
    REQUIRE(check_model(scanned.text) == opened);
    if (!opened)
        return;
    REQUIRE(tensor_file_open(&a, scanned.text, &error));
    check_alike(&a, &b);
    tensor_file_close(&a);
    tensor_file_close(&b);
}

/* The second part, if any, is PEFT's config beside the file. */
static void fuzz_listing(char *data, size_t size)
{
    const char *config = second_part(data, size);
    if (*config)
        scratch_write("adapter_config.json", config, strlen(config));
    Path path;
    if (write_listed_model("listed.safetensors", data, &path))
        check_model(path.text);
    scratch_remove("adapter_config.json");
}

/* The second part lists the shard "b". */
static void fuzz_index(char *data, size_t size)
{
    Path path;
    REQUIRE(write_listed_model("a", (char[]){"x F16 2x3\ny F32\n=format pt"}, &path));
    if (write_listed_model("b", second_part(data, size), &path))
        check_model(scratch_write("model.safetensors.index.json", data, strlen(data)).text);
    scratch_remove("a");
    scratch_remove("b");
}

void fuzz_one(char mode, char *data, size_t size)
{
    if (mode == 'h')
        fuzz_header(data, size);
    else if (mode == 'l')
        fuzz_listing(data, size);
    else if (mode == 'i')
        fuzz_index(data, size);
    else if (mode == 'f')
        check_model(scratch_write("model-00002-of-00003.safetensors", data, size).text);
}
