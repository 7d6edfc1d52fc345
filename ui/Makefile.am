# Included by the top Makefile.am.

libui_a_SOURCES = \
	ui/app.c ui/app.h \
	ui/await.c ui/await.h \
	ui/chore.c ui/chore.h \
	ui/command_view.c \
	ui/composer.c ui/composer.h \
	ui/composer_view.c \
	ui/dialogs.h \
	ui/draw.c ui/draw.h \
	ui/editor.c ui/editor.h \
	ui/errand.c ui/errand.h \
	ui/form.c ui/form.h \
	ui/frame.c ui/frame.h \
	ui/importer.c ui/importer.h \
	ui/inbox.c ui/inbox.h \
	ui/job_view.c ui/job_view.h \
	ui/jobs_screen.c \
	ui/keymap.c ui/keymap.h \
	ui/launch.c ui/launch.h \
	ui/list.c ui/list.h \
	ui/lora/module_table.c \
	ui/lora/module_view.c \
	ui/lora/resize_dialog.c \
	ui/lora/screen.c ui/lora/screen.h \
	ui/lora/subject.c ui/lora/subject.h \
	ui/lora/view.c \
	ui/menu.c \
	ui/merge/loras.c \
	ui/merge/preview.c ui/merge/preview.h \
	ui/merge/preview_view.c \
	ui/merge/screen.c ui/merge/screen.h \
	ui/merge/view.c \
	ui/models/folder.c ui/models/folder.h \
	ui/models/places.c \
	ui/models/screen.c ui/models/screen.h \
	ui/models/summary.c ui/models/summary.h \
	ui/models/view.c \
	ui/output_name.c ui/output_name.h \
	ui/pager.c \
	ui/panel.h \
	ui/picks.c ui/picks.h \
	ui/picks_view.c ui/picks_view.h \
	ui/plot.c ui/plot.h \
	ui/preset_picker.c \
	ui/preset_saver.c ui/preset_saver.h \
	ui/prompt.c \
	ui/rect.h \
	ui/rescue.c ui/rescue.h \
	ui/screens.h \
	ui/session.c ui/session.h \
	ui/slider_layout.c ui/slider_layout.h \
	ui/slider_panel.c ui/slider_panel.h \
	ui/slider_view.c ui/slider_view.h \
	ui/sliders.c ui/sliders.h \
	ui/surveyor.c ui/surveyor.h \
	ui/table_dialog.c ui/table_dialog.h \
	ui/tensors/data.c ui/tensors/data.h \
	ui/tensors/histogram.c ui/tensors/histogram.h \
	ui/tensors/order.c ui/tensors/order.h \
	ui/tensors/rows.c ui/tensors/rows.h \
	ui/tensors/table.c ui/tensors/table.h \
	ui/terminal.c ui/terminal.h \
	ui/thinning_dialog.c \
	ui/tools_screen.c \
	ui/verdict.c ui/verdict.h \
	ui/verdict_view.c \
	ui/weights_dialog.c \
	ui/workbench.c ui/workbench.h
