/* PyTorch's names for dtypes, and the globals that ordinary checkpoints refer to. */
#include "format/torch/internal.h"

#include "base/text.h"
#include "format/torch/torch.h"

#include <string.h>

static const char *const dtype_globals[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "torch.BoolStorage",
    [DTYPE_U8] = "torch.ByteStorage",
    [DTYPE_I8] = "torch.CharStorage",
    [DTYPE_I16] = "torch.ShortStorage",
    [DTYPE_I32] = "torch.IntStorage",
    [DTYPE_I64] = "torch.LongStorage",
    [DTYPE_F16] = "torch.HalfStorage",
    [DTYPE_BF16] = "torch.BFloat16Storage",
    [DTYPE_F32] = "torch.FloatStorage",
    [DTYPE_F64] = "torch.DoubleStorage",
    [DTYPE_C64] = "torch.ComplexFloatStorage",
    [DTYPE_F8_E5M2] = "torch.float8_e5m2",
    [DTYPE_F8_E4M3] = "torch.float8_e4m3fn",
    [DTYPE_F8_E8M0] = "torch.float8_e8m0fnu",
    [DTYPE_F8_E4M3FNUZ] = "torch.float8_e4m3fnuz",
    [DTYPE_F8_E5M2FNUZ] = "torch.float8_e5m2fnuz",
    [DTYPE_U16] = "torch.uint16",
    [DTYPE_U32] = "torch.uint32",
    [DTYPE_U64] = "torch.uint64",
};

const char *torch_dtype_global(Dtype dtype)
{
    return dtype_globals[dtype];
}

bool torch_dtype_is_recent(Dtype dtype)
{
    return dtype_globals[dtype] && !ends_with(dtype_globals[dtype], "Storage");
}

bool torch_dtype_of(const char *global, Dtype *dtype)
{
    if (strcmp(global, UNTYPED_STORAGE) == 0)
        global = dtype_globals[DTYPE_U8];
    /* Early files name the device's class. */
    const char *name = after_prefix(global, starts_with(global, "torch.cuda.") ? "torch.cuda." : "torch.");
    for (*dtype = 0; name && *dtype < DTYPE_COUNT; ++*dtype)
        if (dtype_globals[*dtype] && strcmp(name, dtype_globals[*dtype] + strlen("torch.")) == 0)
            return true;
    return false;
}

/* Whole names, since torch and numpy also have functions that run any code. */
bool torch_global_is_usual(const char *global)
{
    const char *rebuilt = after_prefix(global, REBUILD_PREFIX);
    if (rebuilt)
        return equals_any(rebuilt,
                          LIST("tensor", "tensor_v2", "tensor_v3", "parameter", "parameter_with_state"));
    return torch_dtype_of(global, &(Dtype){0}) ||
           equals_any(global,
                      LIST(ORDERED_DICT, "collections.defaultdict", "argparse.Namespace", "__builtin__.set",
                           "builtins.set", "_codecs.encode", "numpy.dtype", "numpy.ndarray",
                           "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar",
                           "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct",
                           "torch.Size", "torch.device", "torch.Tensor", "torch.float16", "torch.bfloat16",
                           "torch.float32", "torch._tensor._rebuild_from_type_v2",
                           "torch.nn.modules.container.ParameterDict",
                           "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"));
}
