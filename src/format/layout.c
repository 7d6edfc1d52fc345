#include "format/layout.h"

#include "base/text.h"

FileFormat format_of_output(const char *path)
{
    if (ends_with_any_case(path, SAFETENSORS_EXTENSION))
        return FORMAT_SAFETENSORS;
    return ends_with_any_case(path, CHECKPOINT_EXTENSION) || ends_with_any_case(path, ".pt") ? FORMAT_TORCH
                                                                                             : FORMAT_NONE;
}
