"""Cuts a failing case down to a few nodes, and prints it."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from differential.builder import PROMISED, bodies, described, reads
from differential.generate import Case, rename
from differential.stock import Refused, open_stock, run_stock


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def keep(entries, wanted):
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]


def prune(graph):
    """Removes what no output needs. Returns the names that are still read."""
    needed = {value.name for value in graph.output}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            for body in bodies(node):
                prune(body)
            needed.update(reads(node))
    keep(graph.node, lambda node: needed.intersection(node.output))
    keep(graph.initializer, lambda tensor: tensor.name in needed)
    keep(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
    keep(graph.value_info, lambda value: value.name in needed)
    return needed


def pruned(model, feed):
    needed = prune(model.graph)
    keep(model.graph.input, lambda value: value.name in needed)
    if not any(f'op_type: "{function.name}"' in str(model.graph.node) for function in model.functions):
        del model.functions[:]
    return Case(model, [{name: array for name, array in feed.items() if name in needed}])


def with_outputs(model, outputs):
    copy = copy_of(model)
    del copy.graph.output[:]
    copy.graph.output.extend(outputs)
    return copy


def arrays_of(model, feed):
    """The tensors of the main graph that NumPy can hold."""
    arrays = dict(feed)
    names = [name for node in model.graph.node for name in node.output if name]
    session = open_stock(with_outputs(model, [onnx.ValueInfoProto(name=name) for name in names]))
    names = [
        value.name for value in session.get_outputs() if value.type.startswith("tensor") and "int4" not in value.type
    ]
    return arrays | dict(zip(names, run_stock(session, feed, names), strict=True))


def smaller(case):
    """Cases with fewer feeds, outputs or nodes."""
    if len(case.feeds) > 1:
        yield from (Case(case.model, [feed]) for feed in case.feeds)
        return
    model, (feed,) = case.model, case.feeds
    graph, outputs = model.graph, [value.name for value in case.model.graph.output]
    if not is_sorted(graph):
        unsorted = ir.from_proto(copy_of(model))
        unsorted.graph.sort()
        yield pruned(ir.to_proto(unsorted), feed)
        return
    yield pruned(copy_of(model), feed)
    if len(outputs) > 1:
        yield from (pruned(with_outputs(model, [value]), feed) for value in graph.output)
        yield from (pruned(with_outputs(model, [v for v in graph.output if v.name != x]), feed) for x in outputs)
    try:
        arrays = arrays_of(model, feed)
    except Refused:
        return
    inner = [(i, name) for i, node in enumerate(graph.node) for name in node.output if name in arrays]
    inner = [(i, name) for i, name in inner if name not in outputs]
    for _, name in inner:
        yield pruned(with_outputs(model, [described(name, arrays[name])]), feed)
    for index, name in reversed(inner):
        node, array = graph.node[index], arrays[name]
        source = arrays.get(node.input[0]) if node.input else None
        if source is not None and (source.shape, source.dtype) == (array.shape, array.dtype):
            copy = copy_of(model)
            del copy.graph.node[index]
            rename(copy.graph, {name: node.input[0]})
            yield pruned(copy, feed)
        for shape in (array.shape, [f"{name}_{axis}" for axis in range(array.ndim)], None, "constant"):
            copy = copy_of(model)
            copy.graph.node[index].output[list(node.output).index(name)] = f"{name}_unused"
            if shape == "constant":
                copy.graph.initializer.append(numpy_helper.from_array(array, name))
            elif is_constant(graph, name):
                continue
            else:
                copy.graph.input.append(described(name, array, shape))
            if shape != "constant" or is_constant(graph, name):
                yield pruned(copy, feed if shape == "constant" else feed | {name: array})


def is_constant(graph, name):
    varying = {value.name for value in graph.input}
    for node in graph.node:
        if varying.intersection(reads(node)):
            varying.update(node.output)
    return name not in varying


def is_sorted(graph):
    places = {name: index for index, node in enumerate(graph.node) for name in node.output}
    return all(places.get(name, -1) < index for index, node in enumerate(graph.node) for name in reads(node))


def weight(case):
    graph = case.model.graph
    return len(case.feeds), not is_sorted(graph), len(graph.node), len(graph.output), case.model.ByteSize()


def shrink(case, still_fails):
    while found := next((c for c in smaller(case) if weight(c) < weight(case) and still_fails(c)), None):
        case = found
    return case


def show_tensor(tensor):
    array = numpy_helper.to_array(tensor)
    values = np.array2string(array.ravel(), precision=7, separator=",", max_line_width=200) if array.size <= 8 else ""
    return f"{array.dtype}{list(array.shape)}{'=' if values else ''}{values}".replace(" ", "")


def show_nodes(owner, constants, indent):
    constants = constants | {tensor.name: tensor for tensor in getattr(owner, "initializer", ())}
    for node in owner.node:
        inputs = [f"{x}:{show_tensor(constants[x])}" if x in constants else x or "_" for x in node.input]
        for attribute in node.attribute:
            if attribute.ref_attr_name or not attribute.HasField("g"):
                value = attribute.ref_attr_name or helper.get_attribute_value(attribute)
                inputs.append(f"{attribute.name}={show_tensor(value) if attribute.HasField('t') else value}")
        kind = f"{node.domain}.{node.op_type}".lstrip(".")
        remark = f"  # {PROMISED}" * (PROMISED in node.doc_string)
        yield f"{indent}{', '.join(node.output)} = {kind}({', '.join(inputs)}){remark}"
        for body in bodies(node):
            yield f"{indent}  body {show_signature(body)}"
            yield from show_nodes(body, constants, indent + "    ")


def show_signature(graph):
    inputs, outputs = (", ".join(map(helper.printable_value_info, values)) for values in (graph.input, graph.output))
    return f"({inputs}) -> {outputs}"


def show(case):
    model = case.model
    remarks = ", with value_info" * bool(model.graph.value_info) + ", sparse" * bool(model.graph.sparse_initializer)
    lines = [f"  opset {model.opset_import[0].version}{remarks}: {show_signature(model.graph)}"]
    lines += show_nodes(model.graph, {}, "    ")
    for function in model.functions:
        lines += [f"  {function.name}({', '.join(function.input)}) -> {function.output[0]}"]
        lines += show_nodes(function, {}, "    ")
    return "\n".join(lines)
