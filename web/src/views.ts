// The dims that a view gives its input, by ONNX's rules.
import type { ViewAction } from "./plan.js";
import { sizeOf } from "./tensor.js";

type Dims = readonly number[];

function reshape(dims: Dims, shape: Dims, allowZero: boolean): Dims {
  const sizes = shape.map((size, axis) => (size === 0 && !allowZero ? dims[axis] : size));
  const free = sizes.indexOf(-1);
  if (free >= 0) sizes[free] = sizeOf(dims) / Math.abs(sizeOf(sizes));
  // An empty tensor leaves the free size open. Like onnxruntime, take it from the axes that are not empty.
  const filled = (all: Dims) => sizeOf(all.filter((size) => size > 0));
  if (free >= 0 && sizeOf(dims) === 0 && Number.isNaN(sizes[free])) sizes[free] = filled(dims) / filled(sizes);
  if (!sizes.every((size) => Number.isInteger(size) && size >= 0) || sizeOf(sizes) !== sizeOf(dims)) {
    throw new RangeError(`cannot reshape [${dims.join(", ")}] to [${shape.join(", ")}]`);
  }
  return sizes;
}

function axisSet(axes: Dims, rank: number): Set<number> {
  if (axes.some((axis) => axis < -rank || axis >= rank)) {
    throw new RangeError(`axes [${axes.join(", ")}] do not fit a rank of ${rank}`);
  }
  return new Set(axes.map((axis) => (axis + rank) % rank));
}

function squeeze(dims: Dims, axes: Dims): Dims {
  if (axes.length === 0) return dims.filter((size) => size !== 1);
  const dropped = axisSet(axes, dims.length);
  if ([...dropped].some((axis) => dims[axis] !== 1)) {
    throw new RangeError(`cannot squeeze axes [${axes.join(", ")}] of [${dims.join(", ")}]`);
  }
  return dims.filter((_, axis) => !dropped.has(axis));
}

function unsqueeze(dims: Dims, axes: Dims): Dims {
  const length = dims.length + axes.length;
  const added = axisSet(axes, length);
  if (added.size < axes.length) throw new RangeError(`axes [${axes.join(", ")}] repeat`);
  let next = 0;
  return Array.from({ length }, (_, axis) => (added.has(axis) ? 1 : dims[next++]));
}

/** `operand` is the content of the second input, which older opsets give as an attribute. */
export function viewDims(action: ViewAction, dims: Dims, operand: Dims | undefined): Dims {
  switch (action.op) {
    case "Identity":
      return dims;
    case "Flatten":
      return [sizeOf(dims.slice(0, action.axis ?? 1)), sizeOf(dims.slice(action.axis ?? 1))];
    case "Reshape":
      return reshape(dims, operand ?? action.shape ?? [], Boolean(action.allowzero));
    case "Squeeze":
      return squeeze(dims, operand ?? action.axes ?? []);
    case "Unsqueeze":
      return unsqueeze(dims, operand ?? action.axes ?? []);
    case "Transpose":
      return (action.perm ?? []).map((axis) => dims[axis]);
  }
}
