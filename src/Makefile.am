# Included by the top Makefile.am.

libengine_a_SOURCES = \
	src/base/arena.c src/base/arena.h \
	src/base/array.c src/base/array.h \
	src/base/embed.h \
	src/base/error.c src/base/error.h \
	src/base/file.c src/base/file.h \
	src/base/json.c src/base/json.h \
	src/base/library.h \
	src/base/lines.c src/base/lines.h \
	src/base/macros.h \
	src/base/memory_file.c src/base/memory_file.h \
	src/base/parallel.c src/base/parallel.h \
	src/base/path.c src/base/path.h \
	src/base/random.h \
	src/base/sha256.h \
	src/base/signals.c src/base/signals.h \
	src/base/text.c src/base/text.h \
	src/base/thread.c src/base/thread.h \
	src/base/unicode.c src/base/unicode.h \
	src/base/yaml_json.c src/base/yaml_json.h \
	src/compute/algebra.c src/compute/algebra.h \
	src/compute/assignment.c src/compute/assignment.h \
	src/compute/avx2.c src/compute/avx2.h \
	src/compute/avx2_formula.c \
	src/compute/avx2_mask.c \
	src/compute/avx2_reduce.c \
	src/compute/backend.h \
	src/compute/blas.c src/compute/blas.h \
	src/compute/cpu.c src/compute/cpu.h \
	src/compute/crew.c src/compute/crew.h \
	src/compute/crossover.h \
	src/compute/cuda_loader.c src/compute/cuda_loader.h \
	src/compute/device.c src/compute/device.h \
	src/compute/element.h \
	src/compute/fft.c src/compute/fft.h \
	src/compute/formula.h \
	src/compute/keys.h \
	src/compute/portable.c \
	src/compute/product.c \
	src/compute/reduce.h \
	src/compute/select.c src/compute/select.h \
	src/compute/self_test.c src/compute/self_test.h \
	src/compute/self_test_libraries.c \
	src/compute/sort.c \
	src/compute/spectrum.c src/compute/spectrum.h \
	src/compute/work.c src/compute/work.h \
	src/format/dtype.c src/format/dtype.h \
	src/format/fingerprint.c src/format/fingerprint.h \
	src/format/hashes.c src/format/hashes.h \
	src/format/layout.c src/format/layout.h \
	src/format/metadata.c src/format/metadata.h \
	src/format/model_files.c src/format/model_files.h \
	src/format/output.c src/format/output.h \
	src/format/part_file.c src/format/part_file.h \
	src/format/safetensors.h \
	src/format/safetensors_read.c \
	src/format/safetensors_scan.c src/format/safetensors_scan.h \
	src/format/safetensors_write.c \
	src/format/shards.c src/format/shards.h \
	src/format/sniff.c src/format/sniff.h \
	src/format/strided.c src/format/strided.h \
	src/format/tensor.c src/format/tensor.h \
	src/format/tensor_file.c src/format/tensor_file.h \
	src/format/torch/contents.c src/format/torch/contents.h \
	src/format/torch/names.c src/format/torch/names.h \
	src/format/torch/optimizer.c src/format/torch/optimizer.h \
	src/format/torch/pickle.c src/format/torch/pickle.h \
	src/format/torch/read.c \
	src/format/torch/torch.h \
	src/format/torch/view.c \
	src/format/torch/write.c \
	src/format/torch/zip.h \
	src/format/torch/zip_read.c \
	src/format/torch/zip_records.h \
	src/format/torch/zip_write.c \
	src/job/command.c src/job/command.h \
	src/job/command_line.c src/job/command_line.h \
	src/job/finder.c src/job/finder.h \
	src/job/history.c src/job/history.h \
	src/job/job.c src/job/job.h \
	src/job/job_file.c src/job/job_file.h \
	src/job/non_finite.c src/job/non_finite.h \
	src/job/placement.c src/job/placement.h \
	src/job/plan_report.c src/job/plan_report.h \
	src/job/preferences.c src/job/preferences.h \
	src/job/prepare.c src/job/prepare.h \
	src/job/queue.c src/job/queue.h \
	src/job/recipe.c src/job/recipe.h \
	src/job/recipe_read.c src/job/recipe_read.h \
	src/job/recipe_web_ui.c \
	src/job/record.c src/job/record.h \
	src/job/stacking.c src/job/stacking.h \
	src/job/sweep.c src/job/sweep.h \
	src/job/toolkit_job.c src/job/toolkit_job.h \
	src/model/alias.c src/model/alias.h \
	src/model/alias_rules.c src/model/alias_rules.h \
	src/model/blocks.c src/model/blocks.h \
	src/model/card.c src/model/card.h \
	src/model/family.c src/model/family.h \
	src/model/lora/evidence.c \
	src/model/lora/indexed.c \
	src/model/lora/keys.c src/model/lora/keys.h \
	src/model/lora/lora.c src/model/lora/lora.h \
	src/model/lora/module.c src/model/lora/module.h \
	src/model/lora/naming.c src/model/lora/naming.h \
	src/model/lora/peft.c \
	src/model/lora/reading.h \
	src/model/lora/tag.c src/model/lora/tag.h \
	src/model/lora/targets.c \
	src/model/lora/warnings.c \
	src/model/model.c src/model/model.h \
	src/model/names.c src/model/names.h \
	src/model/preset.c src/model/preset.h \
	src/model/preset_columns.c src/model/preset_columns.h \
	src/model/preset_import.c src/model/preset_import.h \
	src/model/presets.c src/model/presets.h \
	src/model/quantised.c src/model/quantised.h \
	src/model/rules.c src/model/rules.h \
	src/model/triggers.c src/model/triggers.h \
	src/model/units.c src/model/units.h \
	src/model/weight_list.c src/model/weight_list.h \
	src/model/weights.c src/model/weights.h \
	src/ops/analysis.c src/ops/analysis.h \
	src/ops/demo/checkpoints.c \
	src/ops/demo/demo.c src/ops/demo/demo.h \
	src/ops/demo/loras.c \
	src/ops/demo/maker.h \
	src/ops/input.c src/ops/input.h \
	src/ops/inspect/census.c src/ops/inspect/census.h \
	src/ops/inspect/describe.c src/ops/inspect/describe.h \
	src/ops/inspect/inspection.c src/ops/inspect/inspection.h \
	src/ops/inspect/report.c src/ops/inspect/report.h \
	src/ops/inspect/tables.c src/ops/inspect/tables.h \
	src/ops/lora/bake.c src/ops/lora/bake.h \
	src/ops/lora/bake_stage.c \
	src/ops/lora/delta.c src/ops/lora/delta.h \
	src/ops/lora/factors.c src/ops/lora/factors.h \
	src/ops/lora/header.c src/ops/lora/header.h \
	src/ops/lora/late.c src/ops/lora/late.h \
	src/ops/lora/match.c src/ops/lora/match.h \
	src/ops/lora/measure.c src/ops/lora/measure.h \
	src/ops/lora/normalize.c \
	src/ops/lora/patch.c src/ops/lora/patch.h \
	src/ops/lora/rescale.c \
	src/ops/lora/rescaler.c src/ops/lora/rescaler.h \
	src/ops/lora/scaling.c src/ops/lora/scaling.h \
	src/ops/lora/stack.c src/ops/lora/stack.h \
	src/ops/lora/strength.c src/ops/lora/strength.h \
	src/ops/lora/walk.c src/ops/lora/walk.h \
	src/ops/merge/apply.c \
	src/ops/merge/blends.c \
	src/ops/merge/convert.c \
	src/ops/merge/elementwise.c \
	src/ops/merge/flows.c \
	src/ops/merge/formulas.h \
	src/ops/merge/inputs.c src/ops/merge/inputs.h \
	src/ops/merge/markers.c \
	src/ops/merge/matching.c src/ops/merge/matching.h \
	src/ops/merge/merge.c \
	src/ops/merge/merger.h \
	src/ops/merge/methods.c src/ops/merge/methods.h \
	src/ops/merge/mix.c src/ops/merge/mix.h \
	src/ops/merge/ranking.c \
	src/ops/merge/rebasin.c \
	src/ops/merge/tensors.c \
	src/ops/merge/vae.c \
	src/ops/operation.c src/ops/operation.h \
	src/ops/option.c src/ops/option.h \
	src/ops/plan.c src/ops/plan.h \
	src/ops/rewrite/arrange.c src/ops/rewrite/arrange.h \
	src/ops/rewrite/draft.c src/ops/rewrite/draft.h \
	src/ops/rewrite/extract.c \
	src/ops/rewrite/gather.c src/ops/rewrite/gather.h \
	src/ops/rewrite/inherit.c src/ops/rewrite/inherit.h \
	src/ops/rewrite/join.c src/ops/rewrite/join.h \
	src/ops/rewrite/operations.c \
	src/ops/rewrite/outlook.c src/ops/rewrite/outlook.h \
	src/ops/rewrite/pieces.c src/ops/rewrite/pieces.h \
	src/ops/rewrite/ranks.c src/ops/rewrite/ranks.h \
	src/ops/rewrite/refit.c src/ops/rewrite/refit.h \
	src/ops/rewrite/tensors.c \
	src/ops/rewrite/writer.c src/ops/rewrite/writer.h \
	src/ops/rule_option.c src/ops/rule_option.h \
	src/ops/settings.c src/ops/settings.h \
	src/ops/shell_line.c src/ops/shell_line.h \
	src/ops/survey/cache.c src/ops/survey/cache.h \
	src/ops/survey/fit.c src/ops/survey/fit.h \
	src/ops/survey/forecast.c src/ops/survey/forecast.h \
	src/ops/survey/spread.c src/ops/survey/spread.h \
	src/ops/survey/survey.c src/ops/survey/survey.h \
	src/ops/thin/aftermath.c src/ops/thin/aftermath.h \
	src/ops/thin/damage.c src/ops/thin/damage.h \
	src/ops/thin/forecast.c src/ops/thin/forecast.h \
	src/ops/thin/mask.c src/ops/thin/mask.h \
	src/ops/thin/noise.c \
	src/ops/thin/order.c src/ops/thin/order.h \
	src/ops/thin/posterior.c src/ops/thin/posterior.h \
	src/ops/thin/prune.c \
	src/ops/thin/pst.c src/ops/thin/pst.h \
	src/ops/thin/ramp.c src/ops/thin/ramp.h \
	src/ops/thin/sparsify.c \
	src/ops/thin/uncertainty.c src/ops/thin/uncertainty.h \
	src/stream/budget.c src/stream/budget.h \
	src/stream/fuse.c src/stream/fuse.h \
	src/stream/linear.c src/stream/linear.h \
	src/stream/pass.c src/stream/pass.h \
	src/stream/reorder.c src/stream/reorder.h \
	src/stream/room.c src/stream/room.h \
	src/stream/schedule.c src/stream/schedule.h \
	src/stream/seal.c src/stream/seal.h \
	src/stream/source.c src/stream/source.h \
	src/stream/stage.h \
	src/stream/stream.c src/stream/stream.h \
	src/stream/trial.c src/stream/trial.h \
	src/stream/workspace.c src/stream/workspace.h \
	src/stream/write.c src/stream/write.h

# These files are embedded by the assembler, which the compiler's dependency list does not see.
src/model/presets.$(OBJEXT): data/presets.tsv
src/ops/demo/demo.$(OBJEXT): data/layouts/sd1.tsv data/layouts/sdxl.tsv
