# Included by the top Makefile.am.

sdbench_SOURCES = \
	src/cli/arguments.c src/cli/arguments.h \
	src/cli/commands.c src/cli/commands.h \
	src/cli/compare.c \
	src/cli/complete.c src/cli/complete.h \
	src/cli/doctor.c \
	src/cli/fit.c \
	src/cli/gpu_check/elementwise.c \
	src/cli/gpu_check/facts.c \
	src/cli/gpu_check/gpu_check.c src/cli/gpu_check/gpu_check.h \
	src/cli/gpu_check/groups.c src/cli/gpu_check/internal.h \
	src/cli/gpu_check/jobs.c \
	src/cli/gpu_check/libraries.c \
	src/cli/gpu_check/outputs.c \
	src/cli/gpu_check/ranks.c \
	src/cli/gpu_check/results.c \
	src/cli/gpu_check/scratch.c \
	src/cli/gpu_check/speed.c \
	src/cli/gpu_check/trial.c src/cli/gpu_check/trial.h \
	src/cli/inspect.c \
	src/cli/jobs.c \
	src/cli/main.c \
	src/cli/meh.c \
	src/cli/meh_options.c src/cli/meh_options.h \
	src/cli/preferences.c \
	src/cli/presets.c \
	src/cli/print.c src/cli/print.h \
	src/cli/run.c \
	src/cli/run_recipe.c \
	src/cli/shell_words.c src/cli/shell_words.h \
	src/cli/watch.c src/cli/watch.h
