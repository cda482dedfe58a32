/** The functions of csrc/hosts/web/exports.cpp. Addresses are below 2 GB, and 0 is null. */
export interface Exports {
  __stack_pointer: WebAssembly.Global;
  allocate(bytes: number): number;
  deallocate(address: number): void;
  lastError(): number;
  createBudget(weightBytes: number): number;
  createNode(name: number, attributes: number, count: number, constants: number, budget: number): number;
  destroyNode(node: number): void;
  runNode(node: number, slots: number, inputs: number, outputs: number, threads: number): number;
  serveTasks(worker: number): void;
  keepWorkers(count: number): void;
  abandonTasks(): void;
}
