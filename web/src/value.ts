// A tensor during a run. Its elements are in JavaScript, in the engine, or both, and are copied across when first needed.
import type { Engine, Slot } from "./engine.js";
import { arrayOver, bytesOf, Tensor, type DataTypeMap, type NumericType, type TensorType } from "./tensor.js";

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

  /** For reading only. */
  toTensor(): Tensor {
    return new Tensor(this.type, (this.storage.data ??= this.copyData()), this.dims);
  }

  /** For the caller to keep. */
  toOwnTensor(): Tensor {
    return new Tensor(this.type, this.copyData(), this.dims);
  }

  /** At most once. The dims stay valid. */
  release(): void {
    if (--this.storage.holders > 0) return;
    if (this.storage.address) this.engine.free(this.storage.address);
    this.storage.data = undefined;
  }

  private copyData(): DataTypeMap[TensorType] {
    const { data, address } = this.storage;
    if (data) return data.slice();
    const type = this.type as NumericType;
    return arrayOver(type, this.engine.bytes(address, bytesOf(type, this.dims)).slice().buffer);
  }
}
