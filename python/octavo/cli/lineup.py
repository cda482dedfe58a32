"""Which file each of `bench`'s engines runs."""

import argparse
from dataclasses import dataclass

import onnx_ir as ir

from octavo.errors import ModelError
from octavo.files import model_files
from octavo.files.caches import is_cache
from octavo.files.lookup import FoundModel, find_model
from octavo.graph.heavy_nodes import is_optimized, is_quantized


@dataclass(frozen=True)
class Lineup:
    original: FoundModel  # Stock runs it, and so does Octavo unless there is a saved model.
    graph: ir.Model  # The original's.
    saved: FoundModel | None
    twin: FoundModel | None  # The float model that the original was quantized from.
    paths: dict[str, str]  # By engine.
    notes: list[str]

    @property
    def is_float(self) -> bool:
        return not is_quantized(self.graph)


@dataclass(frozen=True)
class _Loaded:
    found: FoundModel
    path: str
    graph: ir.Model


def _load(found: FoundModel, strict: bool) -> _Loaded:
    path = found.fetch()
    return _Loaded(found, path, model_files.load(path, strict))  # Its errors are clearer than onnxruntime's.


def _interface(graph: ir.Model) -> tuple[dict[str | None, ir.DataType | None], set[str | None]]:
    inputs = {
        value.name: None if is_cache(value) else value.dtype
        for value in graph.graph.inputs
        if not value.is_initializer()
    }
    return inputs, {value.name for value in graph.graph.outputs}


def _found_twin(original: _Loaded, strict: bool, notes: list[str]) -> _Loaded | None:
    """The float original is only guessed from its name, so one that does not fit gets a note and no error."""
    if not is_quantized(original.graph) or not (found := original.found.float_twin()):
        return None
    try:
        twin = _load(found, strict)
    except (ModelError, OSError) as error:
        notes.append(f"{found.argument} is not used as the float original: {error}")
        return None
    if is_quantized(twin.graph) or is_optimized(twin.graph):
        notes.append(f"{found.argument} is not used as the float original, since it is no plain float model.")
    elif _interface(twin.graph) != _interface(original.graph):
        notes.append(f"{found.argument} is not used as the float original, since its inputs or outputs differ.")
    else:
        return twin
    return None


def line_up(arguments: argparse.Namespace) -> Lineup:
    if arguments.saved and arguments.quantize:
        raise ValueError("expected either a saved model or --quantize, not both")
    names, strict, notes = filter(None, (arguments.model, arguments.saved)), arguments.strict, list[str]()
    given = [_load(find_model(name, arguments.quantize), strict) for name in names]
    # Two models may come in either order: float, then quantized, then optimized.
    original, *rest = sorted(given, key=lambda model: (is_optimized(model.graph), is_quantized(model.graph)))
    if is_optimized(original.graph):
        raise ValueError(
            f"{original.found.argument} is already optimized, so stock cannot run it; "
            "give its original too, as in: octavo bench ORIGINAL SAVED"
        )
    saved = rest[0] if rest else None
    twin = _load(find_model(arguments.float, wants_float=True), strict) if arguments.float else None
    if saved and not is_optimized(saved.graph):  # As from `quantize --portable`, which stock can run too.
        if twin or is_quantized(original.graph) or not is_quantized(saved.graph):
            raise ValueError(f"expected {saved.found.argument} to be what 'optimize' or 'quantize' made of the other")
        twin, original, saved = original, saved, None
    if saved and _interface(saved.graph)[0] != _interface(original.graph)[0]:
        raise ValueError(f"{saved.found.argument} was not made from {original.found.argument}: their inputs differ")
    if not twin and not arguments.no_float:
        twin = _found_twin(original, strict, notes)
    if arguments.quantize and is_quantized(original.graph):
        notes.append("The model is quantized already, so --quantize does nothing.")
    paths = ({"float": twin.path} if twin else {}) | {"stock": original.path, "octavo": (saved or original).path}
    return Lineup(
        original.found, original.graph, saved.found if saved else None, twin.found if twin else None, paths, notes
    )
