// Reads the file that `octavo optimize --target web` writes. docs/web.md describes it.
import { explainWrongFile, textOf } from "./download.js";
import type { NumericType, TensorType } from "./tensor.js";

export interface Extent {
  offset: number;
  bytes: number;
}
export interface Port {
  name: string;
  value: number;
  type: TensorType;
  dims: (number | string)[] | null;
}
export interface Constant extends Extent {
  value: number;
  type: NumericType;
  dims: number[];
}

interface AnyAction {
  name: string;
  inputs: (number | null)[];
  outputs: number[];
}
export interface OperatorAction extends AnyAction {
  kind: "operator";
  op: string;
  attributes: (Extent & { name: string; type: "float" | "floats" | "int" | "ints" | "string" })[];
  types: TensorType[];
}
export interface ViewAction extends AnyAction {
  kind: "view";
  op: "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze";
  allowzero?: number;
  axes?: number[];
  axis?: number;
  perm?: number[];
  shape?: number[];
}
export interface SizesAction extends AnyAction {
  kind: "sizes";
  types: ["int32" | "int64"];
  dims: number[];
  items: { factor: string; axes: [input: number, axis: number][] }[];
}
export interface GraphAction extends AnyAction, Extent {
  kind: "graph";
  inputNames: string[];
  outputNames: string[];
}
export type Action = OperatorAction | ViewAction | SizesAction | GraphAction;

export interface Description {
  inputs: Port[];
  outputs: Port[];
  constants: Constant[];
  actions: Action[];
  sevenBitWeights: boolean;
}
export interface Plan {
  description: Description;
  weights: Uint8Array;
  graphs: Uint8Array;
}

const MAGIC = "OCTAVOWB";
const VERSION = 2;
export const HEADER_BYTES = 64;
const CHECKED_FROM = 16;
const PREPARE = "octavo optimize --target web model.onnx model.octavo";

function adler32(bytes: Uint8Array): number {
  const modulus = 65521;
  const run = 2048; // So that the sums stay below 2^31.
  let low = 1;
  let high = 0;
  for (let start = 0; start < bytes.length; start += run) {
    const end = Math.min(start + run, bytes.length);
    for (let i = start; i < end; i++) {
      low = (low + bytes[i]) | 0;
      high = (high + low) | 0;
    }
    low %= modulus;
    high %= modulus;
  }
  return high * 65536 + low;
}

export const isPlan = (file: Uint8Array): boolean => textOf(file.subarray(0, MAGIC.length)) === MAGIC;

function readHeader(file: Uint8Array) {
  const header = new DataView(file.buffer, file.byteOffset, HEADER_BYTES);
  const [version, checksum, ...lengths] = [8, 12, 16, 20, 24].map((at) => header.getUint32(at, true));
  return { version, checksum, lengths };
}

/** The bytes of the description and of the whole file, if this is the header of a plan that can be read. */
export function peekSizes(header: Uint8Array | undefined): { description: number; total: number } | undefined {
  if (!header || !isPlan(header)) return undefined;
  const { version, lengths } = readHeader(header);
  if (version > VERSION) return undefined;
  return { description: lengths[0], total: lengths.reduce((sum, length) => sum + length, HEADER_BYTES) };
}

export function parseDescription(json: Uint8Array): Description {
  // The file calls the actions `steps`.
  const { steps, ...rest } = JSON.parse(textOf(json)) as Omit<Description, "actions"> & { steps: Action[] };
  return { ...rest, actions: steps };
}

export function parsePlan(file: Uint8Array, label: string): Plan {
  const damaged = (how: string) =>
    new Error(`${label} is damaged: ${how}. Download it again, or make it again with '${PREPARE}'.`);

  if (!MAGIC.startsWith(textOf(file.subarray(0, MAGIC.length)))) {
    const cause = explainWrongFile(file, "a plan");
    throw new Error(`${label} ${cause ?? `was not prepared for the web. Run '${PREPARE}', and load the result.`}`);
  }
  if (file.length < HEADER_BYTES) throw damaged(`it has only ${file.length} bytes`);
  const { version, checksum, lengths } = readHeader(file);
  if (version > VERSION) {
    throw new Error(`${label} is a plan of version ${version}, and this release reads ${VERSION}. Upgrade octavo-web.`);
  }
  if (version === 0) throw damaged("its version is 0");
  let end = HEADER_BYTES;
  const [json, weights, graphs] = lengths.map((length) => file.subarray(end, (end += length)));
  if (end !== file.length) throw damaged(`it has ${file.length} bytes, and should have ${end}`);
  if (adler32(file.subarray(CHECKED_FROM)) !== checksum) throw damaged("its checksum is wrong");
  return { description: parseDescription(json), weights, graphs };
}
