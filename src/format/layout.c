/* The table of the formats that can be written. */
#include "format/layout.h"

#include "base/text.h"
#include "format/gguf/gguf.h"
#include "format/safetensors/safetensors.h"
#include "format/torch/torch.h"

static bool lay_out_safetensors(OutputContents contents, Arena *arena, Layout *layout, Lines *warnings,
                                Error *error)
{
    (void)warnings;
    return safetensors_lay_out(contents.tensors, contents.count, contents.metadata, arena, layout, error);
}

static void warn_of_recent_dtypes(OutputContents contents, Lines *warnings)
{
    for (size_t i = 0; i < contents.count; i++) {
        if (torch_dtype_is_recent(contents.tensors[i].dtype)) {
            lines_add(warnings,
                      "A1111 and older versions of PyTorch refuse %s in a PyTorch file; safetensors is safer",
                      dtype_name(contents.tensors[i].dtype));
            return;
        }
    }
}

/* Checkpoints are looked for under "state_dict", and LoRAs and whatever is called .pt at the top. */
static bool lay_out_ckpt(OutputContents contents, Arena *arena, Layout *layout, Lines *warnings, Error *error)
{
    warn_of_recent_dtypes(contents, warnings);
    return torch_lay_out(contents.tensors, contents.count, contents.metadata, !contents.is_lora, arena,
                         layout, error);
}

static bool lay_out_pt(OutputContents contents, Arena *arena, Layout *layout, Lines *warnings, Error *error)
{
    warn_of_recent_dtypes(contents, warnings);
    return torch_lay_out(contents.tensors, contents.count, contents.metadata, false, arena, layout, error);
}

static const OutputFormat formats[] = {
    {SAFETENSORS_EXTENSION, FORMAT_SAFETENSORS, .lay_out = lay_out_safetensors},
    {GGUF_EXTENSION, FORMAT_GGUF, .lay_out = gguf_lay_out},
    {CHECKPOINT_EXTENSION, FORMAT_TORCH, lay_out_ckpt, torch_forget_ranges, torch_note_range, torch_finish},
    {".pt", FORMAT_TORCH, lay_out_pt, torch_forget_ranges, torch_note_range, torch_finish},
    {"/", FORMAT_FOLDER, .lay_out = NULL}, /* folder_lay_out() needs the folder that it is to be like */
};

const OutputFormat *format_of_output(const char *path)
{
    for (const OutputFormat *format = formats; format < formats + COUNT_OF(formats); format++)
        if (ends_with_any_case(path, format->extension))
            return format;
    return NULL;
}
