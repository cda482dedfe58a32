// One instance of a binary, with its memory and its workers. Every session that uses that binary shares it.
import { download, explainWrongFile } from "./download.js";
import type { Exports } from "./exports.js";
import { binaryOf, type Kernels } from "./kernels.js";
import { createMemory } from "./memory.js";
import type { OperatorAction } from "./plan.js";
import { Pool } from "./pool.js";
import type { TensorType } from "./tensor.js";

/** A tensor in the engine's memory. */
export interface Slot {
  type: TensorType;
  dims: readonly number[];
  address: number;
}

// The structs of csrc/hosts/web/node.h.
const MOST_AXES = 12;
const SLOT_WORDS = 3 + MOST_AXES;
const ATTRIBUTE_WORDS = 4;
const ATTRIBUTE_TYPES = { float: [1, 4], int: [2, 8], string: [3, 1], floats: [6, 4], ints: [7, 8] }; // Code, bytes.
// prettier-ignore
const TYPE_CODES: Record<TensorType, number> = {
  float32: 1, uint8: 2, int8: 3, uint16: 4, int16: 5, int32: 6, int64: 7,
  string: 8, bool: 9, float16: 10, float64: 11, uint32: 12, uint64: 13,
};
const WASM_MAGIC = [0, 97, 115, 109];
const MOST_SIZE = 2 ** 31 - 1;

const engines = new Map<Kernels, Promise<Engine>>();

export class Engine {
  readonly pool: Pool;
  private readonly wasm: Exports;
  private trapped = false;

  static shared(kernels: Kernels): Promise<Engine> {
    let engine = engines.get(kernels);
    if (!engine) {
      engines.set(kernels, (engine = Engine.load(kernels)));
      engine.catch(() => engines.delete(kernels)); // The next download may succeed.
    }
    return engine;
  }

  private static async load(kernels: Kernels): Promise<Engine> {
    const location = binaryOf(kernels);
    const binary = await download(location, location.href);
    if (!WASM_MAGIC.every((byte, i) => binary[i] === byte)) {
      const cause = explainWrongFile(binary, "Octavo's binary") ?? "is not WebAssembly.";
      throw new Error(`${location.href} ${cause} The package's .wasm files must be served beside its modules.`);
    }
    const memory = createMemory();
    const { module, instance } = await WebAssembly.instantiate(binary, { env: { memory } });
    return new Engine(kernels, module, memory, instance);
  }

  private constructor(
    readonly kernels: Kernels,
    module: WebAssembly.Module,
    readonly memory: WebAssembly.Memory,
    instance: WebAssembly.Instance,
  ) {
    this.wasm = instance.exports as unknown as Exports;
    this.pool = new Pool(this, module);
  }

  get hasTrapped(): boolean {
    return this.trapped;
  }

  /** Tells the workers whose number is above `count` to finish. */
  keepWorkers(count: number): void {
    if (!this.trapped) this.wasm.keepWorkers(count);
  }

  allocate(bytes: number): number {
    if (this.trapped) throw new Error("Octavo's module has crashed. Create the session again.");
    const address = bytes <= MOST_SIZE ? this.wasm.allocate(bytes) : 0;
    if (!address) throw new RangeError(`There is no room for ${bytes} bytes. Release other sessions, or feed less.`);
    return address;
  }

  free(address: number): void {
    if (!this.trapped) this.wasm.deallocate(address);
  }

  /** Copies bytes in, and returns their address. */
  store(data: ArrayBufferView): number {
    const address = this.allocate(data.byteLength);
    this.bytes(address, data.byteLength).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    return address;
  }

  bytes(address: number, count: number): Uint8Array {
    return new Uint8Array(this.memory.buffer, address, count);
  }

  /** Limits the data that a session's nodes prepare. Give the result to `free`, once they are destroyed. */
  createBudget(weightBytes: number): number {
    const budget = this.wasm.createBudget(weightBytes);
    if (!budget) throw new RangeError("There is no room for another session. Release one first.");
    return budget;
  }

  /** `weights` is the address of the plan's weights, and `isConstant` has a flag for each input. */
  createNode(action: OperatorAction, weights: number, isConstant: boolean[], budget: number): number {
    const temporary: number[] = [];
    const lend = (data: ArrayBufferView) => temporary[temporary.push(this.store(data)) - 1];
    const lendText = (text: string) => lend(new TextEncoder().encode(`${text}\0`));
    try {
      const list = new Int32Array(action.attributes.length * ATTRIBUTE_WORDS);
      action.attributes.forEach(({ name, type, offset, bytes }, i) => {
        const [code, itemBytes] = ATTRIBUTE_TYPES[type];
        list.set([lendText(name), code, weights + offset, bytes / itemBytes], i * ATTRIBUTE_WORDS);
      });
      const constants = isConstant.reduce((bits, flag, i) => bits | (Number(flag) << i), 0);
      const node = this.wasm.createNode(lendText(action.op), lend(list), action.attributes.length, constants, budget);
      if (!node) throw new Error(this.lastError());
      return node;
    } finally {
      for (const address of temporary) this.free(address);
    }
  }

  destroyNode(node: number): void {
    if (!this.trapped) this.wasm.destroyNode(node);
  }

  /** The caller frees each output's address. It is 0 if the operator did not make that output. */
  runNode(node: number, inputs: (Slot | undefined)[], types: TensorType[], threads: number): Slot[] {
    const words = new Int32Array((inputs.length + types.length) * SLOT_WORDS);
    inputs.forEach((input, i) => {
      if (!input) return;
      if (input.dims.length > MOST_AXES || input.dims.some((dim) => dim > MOST_SIZE)) {
        throw new RangeError(`a tensor may have ${MOST_AXES} axes below 2^31, not dims [${input.dims.join(", ")}]`);
      }
      words.set([TYPE_CODES[input.type], input.address, input.dims.length, ...input.dims], i * SLOT_WORDS);
    });
    types.forEach((type, i) => (words[(inputs.length + i) * SLOT_WORDS] = TYPE_CODES[type]));
    const slots = this.store(words);
    const succeeded = this.guarded(() => this.wasm.runNode(node, slots, inputs.length, types.length, threads));
    const outputs = types.map((type, i) => {
      const slot = new Int32Array(this.memory.buffer, slots + 4 * (inputs.length + i) * SLOT_WORDS, SLOT_WORDS);
      return { type, address: slot[1], dims: [...slot.subarray(3, 3 + slot[2])] };
    });
    this.free(slots);
    if (succeeded) return outputs;
    for (const { address } of outputs) this.free(address);
    throw new Error(this.lastError());
  }

  /** A trap leaves the stack, the heap and the pool in no known state, so later sessions get another engine. */
  private guarded(call: () => number): number {
    try {
      return call();
    } catch (error) {
      this.trapped = true;
      engines.delete(this.kernels);
      throw error;
    }
  }

  private lastError(): string {
    const text = new Uint8Array(this.memory.buffer, this.wasm.lastError());
    return new TextDecoder().decode(text.slice(0, text.indexOf(0)));
  }
}
