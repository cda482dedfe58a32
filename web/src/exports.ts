/** The functions of csrc/hosts/web/exports.cpp. Addresses are below 2 GB, and 0 is null. */
export interface Exports {
  __stack_pointer: WebAssembly.Global;
  allocate(bytes: number): number;
  deallocate(address: number): void;
  lastError(): number;
  createNode(name: number, attributes: number, count: number): number;
  runNode(node: number, slots: number, inputs: number, outputs: number, threads: number): number;
  serveTasks(worker: number): void;
  abandonTasks(): void;
}
