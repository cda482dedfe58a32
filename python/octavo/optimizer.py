"""Rewriting ahead of time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from octavo.errors import ModelError, RewriteError, TooLargeError
from octavo.files import destinations, model_files, saving
from octavo.files.genai_folders import GenaiFolder, is_genai_folder
from octavo.files.model_files import ModelSource
from octavo.files.outline import read_outline
from octavo.files.sources import label, plain_source, source_files
from octavo.library import refusal
from octavo.report import NodeReport, summarize
from octavo.rewrite import pipeline
from octavo.rewrite.finish.narrow_cache import narrow_cache
from octavo.rewrite.reporting import describe
from octavo.text import squeezed
from octavo.web.export import export


def named_refusal(error: ModelError, name: str) -> ModelError:
    """Puts the model's name in front of one of the rewriter's errors, which call the model "it"."""
    if isinstance(error, TooLargeError):
        return TooLargeError(f"{name} is too large: {error}")
    return ModelError(f"{name} is not a valid ONNX model: {error}")


@contextmanager
def _reporting_bugs(name: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, OSError):
        raise
    except Exception as error:
        raise RewriteError(f"Octavo failed to rewrite {name}: {type(error).__name__}: {squeezed(error)}") from error


def rewrite_named(model: ir.Model, name: str, strict: bool, skip_padding: bool = False) -> bool:
    """As `pipeline.rewrite`, with errors that name the model."""
    with _reporting_bugs(name):
        try:
            return pipeline.rewrite(model, strict, skip_padding=skip_padding)
        except ModelError as error:
            raise named_refusal(error, name) from error


def opening_check(original: str | bytes, destination: Path, name: str, strict: bool = False) -> saving.Check:
    """Refuses a result that onnxruntime does not open, unless it does not open the user's `original` either.

    An original may need custom operators of its own, which only the user's session has.
    """

    def check(result: str | bytes) -> None:
        if (cause := refusal(result)) and not refusal(model_files.as_given(original, strict)):
            cause = cause.replace(squeezed(result), str(destination)) if isinstance(result, str) else cause
            raise RewriteError(f"onnxruntime opens {name}, but not what Octavo made of it: {cause[:400]}")

    return check


def rewrite_and_save(
    source: str | bytes,
    destination: Path,
    name: str,
    sources: Sequence[Path],
    *,
    strict: bool = False,
    skip_padding: bool = False,
    external_data: bool = False,
    is_cache: Callable[[str], bool] | None = None,
    check: saving.Check | None = None,
) -> list[NodeReport]:
    """The caller must have checked the destination. The user knows the model as `name`.

    `sources` are the model's files. The inputs whose names `is_cache` accepts may become float16. By default, the check
    is that the result opens if `source` does.
    """
    check = check or opening_check(source, destination, name, strict)
    model = model_files.load(source, strict, name)
    external_data = external_data or bool(model_files.external_tensors(model))
    lowered = rewrite_named(model, name, strict, skip_padding)
    reports = describe(model)
    if not lowered:
        model = model_files.load(source, strict, name)
    elif is_cache and not strict:
        narrow_cache(model, is_cache)
    saving.stamp(model, summarize(reports))
    saving.save(model, destination, external_data, sources=sources, check=check)
    return reports


def _optimize_folder(folder: GenaiFolder, destination: Path, strict: bool, force: bool) -> list[NodeReport]:
    folder.check_suits_octavo()
    source = str(folder.path / folder.model)
    with folder.copied_to(destination, force) as staged:
        return rewrite_and_save(
            source, staged, source, source_files(source), strict=strict, external_data=True, is_cache=folder.is_cache
        )


def optimize(
    source: ModelSource,
    destination: str | os.PathLike[str],
    *,
    strict: bool = False,
    skip_padding: bool = False,
    target: Literal["native", "web"] = "native",
    external_data: bool = False,
    force: bool = False,
) -> list[NodeReport]:
    """Saves a rewritten model, which any onnxruntime session can open once it has registered the library.

    If the source is a folder for onnxruntime-genai, so is the result, and it holds the library.
    With `skip_padding`, outputs are zeros at the positions that the attention mask hides, which are not computed.
    With `external_data`, the weights go in a second file, which processes that open the model share.
    With `target="web"` it saves a plan for the octavo-web package instead.
    The destination is written whole or not at all, and the source is never changed. Unless `force`, arguments that are
    plainly swapped are refused. Returns what `explain` would.
    """
    if target not in ("native", "web"):
        raise ValueError(f"target must be 'native' or 'web', not {target!r}")
    if target == "web" and external_data:
        raise ValueError("a plan for the web is one file, so it cannot have external data")
    name, source, path = label(source), plain_source(source), Path(destination)
    if isinstance(source, str) and is_genai_folder(source):
        if target == "web" or skip_padding:
            raise ValueError(f"{name} is a folder for onnxruntime-genai, which takes neither the web nor skip_padding")
        return _optimize_folder(GenaiFolder(Path(source)), path, strict, force)
    sources = source_files(source)
    destinations.check_writable(path, sources)
    if not force and isinstance(source, str) and read_outline(source).is_optimized:
        saving.check_not_an_original(path, name)
    if target == "web":
        with _reporting_bugs(name):
            plan, reports = export(source, strict, skip_padding)
        destinations.write_bytes(path, plan, sources)
        return reports
    return rewrite_and_save(
        source, path, name, sources, strict=strict, skip_padding=skip_padding, external_data=external_data
    )
