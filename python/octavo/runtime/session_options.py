"""Reading onnxruntime's SessionOptions, which can be neither listed nor pickled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from octavo.library import config_entry, load_only

DATA_FOLDER = "session.model_external_initializers_file_folder_path"

# An entry can be read only by its key. These are the keys that bear on a session on the CPU, up to onnxruntime 1.32,
# less those that make it write a file.
_KEYS = {
    "mlas": """
        disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 kleidiai.conv_igemm_max_work nchwc_depthwise_sliding
        nchwc_pointwise_conv_max_input_channel_batch qnbit.force_fp32 use_lut_gemm
    """,
    "optimization": """
        constant_folding_max_output_size_in_bytes disable_specified_optimizers enable_cast_chain_elimination
        enable_gelu_approximation minimal_build_optimizations
    """,
    "ep": "cpu.qmoe_deferred_scale",
    "session": """
        allow_released_opsets_only disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover
        disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base
        enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup enable_saved_runtime_optimizations force_spinning_stop
        function_expansion_byte_limit function_expansion_node_limit gqa_value_layout graph_optimizations_loop_level
        inter_op.allow_spinning inter_op.spin_backoff_max inter_op.spin_duration_us intra_op.allow_spinning
        intra_op.spin_backoff_max intra_op.spin_duration_us intra_op_thread_affinities kernel_dispatch_policy
        layer_assignment_settings load_model_format max_shape_override model_external_initializers_file_folder_path
        name_based_layer_assignment prepack.enable_parallel qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size
        qdqisint8allowed set_denormal_as_zero strict_shape_type_inference use_device_allocator_for_initializers
        use_env_allocators x64quantprecision
    """,
}

Readable = tuple[dict[str, Any], dict[str, str]]


def read(options: ort.SessionOptions) -> Readable:
    """Leaves out `optimized_model_filepath`, or every copy of a session would write that one file."""
    names = [name for name, member in vars(ort.SessionOptions).items() if isinstance(member, property) and member.fset]
    keys = [f"{area}.{name}" for area, listed in _KEYS.items() for name in listed.split()]
    entries = {key: value for key in keys if (value := config_entry(options, key)) is not None}
    return {name: getattr(options, name) for name in names if name != "optimized_model_filepath"}, entries


def restore(readable: Readable) -> ort.SessionOptions:
    options, (properties, entries) = ort.SessionOptions(), readable
    for name, value in properties.items():
        setattr(options, name, value)
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def has_providers(options: ort.SessionOptions) -> bool:
    return hasattr(options, "has_providers") and options.has_providers()


def copy(options: ort.SessionOptions) -> ort.SessionOptions:
    """A session hands out a copy of its options, even before it is initialized. The copy lacks custom operators."""
    made = load_only(options).session_options
    made.enable_profiling = options.enable_profiling
    return made


def supplies_any(options: ort.SessionOptions, constants: Sequence[str], data_files: Sequence[str]) -> bool:
    """Whether the options replace one of these. The only sign is that a name cannot be added twice."""
    trial, value = copy(options), ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    files = list({name.removeprefix("./") for name in data_files})
    try:
        for name in constants:
            trial.add_initializer(name, value)
        if constants:
            trial.add_external_initializers(list(constants), [value] * len(constants))
        if files and hasattr(trial, "add_external_initializers_from_files_in_memory"):
            trial.add_external_initializers_from_files_in_memory(files, [b"\0"] * len(files), [1] * len(files))
    except RuntimeError:
        return True
    return False
