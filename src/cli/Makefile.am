# Included by the top Makefile.am.

sdbench_SOURCES = \
	src/cli/arguments.c src/cli/arguments.h \
	src/cli/commands.c src/cli/commands.h \
	src/cli/compare.c \
	src/cli/complete.c src/cli/complete.h \
	src/cli/doctor.c \
	src/cli/fit.c \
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
