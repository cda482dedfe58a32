// What JavaScript calls. web/src/exports.ts declares the same functions.
#include "hosts/web/heap.h"
#include "hosts/web/node.h"
#include "hosts/web/thread_pool.h"

#define OCTAVO_EXPORT(name) extern "C" __attribute__((export_name(name)))

namespace web = octavo::web;

namespace {

alignas(octavo::Status) char last_status[sizeof(octavo::Status)];

// Keeps the status where `lastError` finds it.
bool succeeded(const octavo::Status& status) { return (new (last_status) octavo::Status(status))->ok(); }

}  // namespace

OCTAVO_EXPORT("lastError") const char* octavo_last_error() {
  return reinterpret_cast<const octavo::Status*>(last_status)->message();
}

OCTAVO_EXPORT("allocate") void* octavo_allocate(size_t bytes) { return web::allocate(bytes); }
OCTAVO_EXPORT("deallocate") void octavo_deallocate(void* memory) { web::deallocate(memory); }

OCTAVO_EXPORT("createBudget") web::Budget* octavo_create_budget(octavo::Index bytes) {
  return web::create_budget(bytes);
}

OCTAVO_EXPORT("createNode")
web::Node* octavo_create_node(const char* name, const web::Attribute* attributes, size_t count, uint32_t constants,
                              web::Budget* budget) {
  web::Node* node = nullptr;
  return succeeded(web::create_node(name, {attributes, count}, constants, *budget, node)) ? node : nullptr;
}
OCTAVO_EXPORT("destroyNode") void octavo_destroy_node(web::Node* node) { web::destroy_node(node); }

// The outputs' slots follow the inputs'.
OCTAVO_EXPORT("runNode")
bool octavo_run_node(web::Node* node, web::Slot* slots, size_t inputs, size_t outputs, int threads) {
  return succeeded(web::run_node(*node, {slots, inputs}, {slots + inputs, outputs}, threads));
}

OCTAVO_EXPORT("serveTasks") void octavo_serve_tasks(int worker) { web::serve_tasks(worker); }
OCTAVO_EXPORT("keepWorkers") void octavo_keep_workers(int count) { web::keep_workers(count); }
OCTAVO_EXPORT("abandonTasks") void octavo_abandon_tasks() { web::abandon_tasks(); }
