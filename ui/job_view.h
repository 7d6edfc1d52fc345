/* A job in a few words, for the status row and the Jobs screen. */
#pragma once

#include "ui/app.h"

const char *job_view_name(const Job *job);
const char *job_view_state(JobState state);

/* "job 3  mix.safetensors  ━━━───  64%  3.1 GB/s  0.4 s left" */
void job_view_progress(Pen *pen, const Job *job);

/* Says how a job ended. */
void job_view_announce(App *app, const Job *job);
