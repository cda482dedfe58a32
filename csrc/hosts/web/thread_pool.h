// One pool for all sessions. JavaScript starts the workers; a loop never waits for one to start, and uses those that
// are ready.
#pragma once

#include "ops/core/host.h"

namespace octavo::web {

// For the thread that owns the module. At most `threads` take part, counting itself.
void run_tasks(Index tasks, Host::Task task, void* context, int threads);

// A worker's main loop. Workers are numbered from 1.
void serve_tasks(int worker);

// Workers with a higher number return from `serve_tasks`.
void keep_workers(int count);

// For a worker that trapped, so that the owner does not wait for it for ever.
void abandon_tasks();

}  // namespace octavo::web
