// A thread of the pool. It makes its own instance over the shared memory, and stays inside it until dismissed.
import type { Exports } from "./exports.js";
import { onWorkerStart } from "./platform.js";

export interface WorkerStart {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  stackTop: number;
  number: number;
}

void onWorkerStart(({ module, memory, stackTop, number }: WorkerStart, answer) => {
  const wasm = new WebAssembly.Instance(module, { env: { memory } }).exports as unknown as Exports;
  wasm.__stack_pointer.value = stackTop;
  answer();
  try {
    wasm.serveTasks(number);
  } catch (error) {
    wasm.abandonTasks();
    throw error;
  } finally {
    answer();
  }
});
