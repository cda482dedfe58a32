export interface DataTypeMap {
  float32: Float32Array;
  float64: Float64Array;
  float16: Uint16Array;
  int8: Int8Array;
  uint8: Uint8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  int32: Int32Array;
  uint32: Uint32Array;
  int64: BigInt64Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
  string: string[];
}
export type TensorType = keyof DataTypeMap;
export type NumericType = Exclude<TensorType, "string">;
export type NumericData = DataTypeMap[NumericType];
type Items = readonly number[] | readonly bigint[] | readonly boolean[];

/** What a feed must have. onnxruntime-web's tensors qualify. */
export interface TensorLike {
  readonly type: string;
  readonly data: ArrayLike<unknown>;
  readonly dims: readonly number[];
}

// Where two types share an array, a tensor made without a type gets the first.
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
  float16: Uint16Array,
};

/** @internal */
export const sizeOf = (dims: readonly number[]): number => dims.reduce((product, dim) => product * dim, 1);
/** @internal */
export const arrayOver = (type: NumericType, buffer: ArrayBuffer, offset: number, length: number): NumericData =>
  new ARRAYS[type](buffer, offset, length);

// By name, since `instanceof` fails on arrays from another frame.
const className = (data: unknown) => Object.prototype.toString.call(data).slice("[object ".length, -1);

function typeOf(data: unknown): TensorType {
  if (Array.isArray(data) && typeof data[0] === "string") return "string";
  if (Array.isArray(data) && typeof data[0] === "boolean") return "bool";
  if (className(data) === "Uint8ClampedArray") return "uint8";
  const found = Object.entries(ARRAYS).find(([, array]) => array.name === className(data));
  if (!found) throw new TypeError("Give the tensor a type, as in new Tensor('float32', data, dims).");
  return found[0] as TensorType;
}

function dataFor(type: TensorType, data: unknown): DataTypeMap[TensorType] {
  if (type === "string") {
    if (Array.isArray(data)) return data as string[];
    throw new TypeError(`A string tensor's data must be an Array, not ${className(data)}.`);
  }
  if (!Object.hasOwn(ARRAYS, type)) {
    throw new TypeError(`There is no tensor type '${type}'. Use one of ${Object.keys(ARRAYS).join(", ")} or string.`);
  }
  if (className(data) === ARRAYS[type].name) return data as NumericData;
  if (className(data) === (type === "float16" ? "Float16Array" : type === "uint8" && "Uint8ClampedArray")) {
    const { buffer, byteOffset, length } = data as Uint8Array<ArrayBuffer>;
    return new ARRAYS[type](buffer, byteOffset, length);
  }
  if (!Array.isArray(data) || type === "float16") {
    throw new TypeError(`The data of a tensor of ${type} must be in a ${ARRAYS[type].name}, not ${className(data)}.`);
  }
  if (type === "int64" || type === "uint64") return new ARRAYS[type]((data as number[]).map(BigInt));
  return new ARRAYS[type](data as number[]);
}

/** A dense array in row-major order, made as onnxruntime-web's is. It shares a typed array that it is given. */
export class Tensor<T extends TensorType = TensorType> {
  readonly type: T;
  readonly data: DataTypeMap[T];
  readonly dims: readonly number[];
  readonly size: number;
  readonly location = "cpu";

  constructor(type: T, data: DataTypeMap[T] | Uint8ClampedArray | Items, dims?: readonly number[]);
  constructor(data: DataTypeMap[T] | Uint8ClampedArray | readonly boolean[], dims?: readonly number[]);
  constructor(...given: unknown[]) {
    const [type, data, dims] = typeof given[0] === "string" ? given : [typeOf(given[0]), ...given];
    this.type = type as T;
    this.data = dataFor(this.type, data) as DataTypeMap[T];
    const sizes = dims ?? [this.data.length];
    if (!Array.isArray(sizes) || !sizes.every((dim) => Number.isSafeInteger(dim) && dim >= 0)) {
      throw new TypeError("A tensor's dims must be an array of whole numbers, none negative.");
    }
    this.dims = [...(sizes as number[])];
    this.size = sizeOf(this.dims);
    if (this.size !== this.data.length) {
      throw new RangeError(`Dims [${this.dims.join(", ")}] need ${this.size} elements, not ${this.data.length}.`);
    }
  }

  reshape(dims: readonly number[]): Tensor<T> {
    return new Tensor(this.type, this.data, dims);
  }

  getData(): Promise<DataTypeMap[T]> {
    return Promise.resolve(this.data);
  }

  /** For code written against onnxruntime-web. The data is an ordinary array, which the garbage collector frees. */
  dispose(): void {}
}
