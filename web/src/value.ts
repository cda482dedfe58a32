// A tensor during a run. Elements that come from JavaScript are copied into the engine when it first needs them.
import type { Engine, Slot } from "./engine.js";
import { arrayOver, sizeOf, Tensor, type DataTypeMap, type NumericType, type TensorType } from "./tensor.js";

/** What a value shares with its views. */
interface Storage {
  data?: DataTypeMap[TensorType];
  address: number;
  holders: number;
}

export class Value {
  private constructor(
    private readonly engine: Engine,
    readonly type: TensorType,
    readonly dims: readonly number[],
    private readonly storage: Storage,
  ) {
    storage.holders++;
  }

  static fromTensor(engine: Engine, { type, dims, data }: Tensor): Value {
    return new Value(engine, type, dims, { data, address: 0, holders: 0 });
  }

  /** Takes over the slot's memory. */
  static owning(engine: Engine, { type, dims, address }: Slot): Value {
    return new Value(engine, type, dims, { address, holders: 0 });
  }

  static borrowing(engine: Engine, { type, dims, address }: Slot): Value {
    return new Value(engine, type, dims, { address, holders: Infinity });
  }

  view(dims: readonly number[]): Value {
    return new Value(this.engine, this.type, dims, this.storage);
  }

  toSlot(): Slot {
    this.storage.address ||= this.engine.store(this.storage.data as ArrayBufferView);
    return { type: this.type, dims: this.dims, address: this.storage.address };
  }

  /** For reading only, and only until the value is released: it may lie in the engine's memory. */
  toTensor(): Tensor {
    return new Tensor(this.type, this.elements(), this.dims);
  }

  /** For the caller to keep. */
  toOwnTensor(): Tensor {
    return new Tensor(this.type, this.elements().slice(), this.dims);
  }

  /** At most once. The dims stay valid. */
  release(): void {
    if (--this.storage.holders > 0) return;
    if (this.storage.address) this.engine.free(this.storage.address);
    this.storage.data = undefined;
  }

  private elements(): DataTypeMap[TensorType] {
    const { data, address } = this.storage;
    return data ?? arrayOver(this.type as NumericType, this.engine.memory.buffer, address, sizeOf(this.dims));
  }
}
