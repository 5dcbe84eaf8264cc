"""What the flags and variables that are no option of a plan can change. They go by the names of their settings.

A flag that is listed nowhere here may change the outcome, so it leaves a launch without a verdict.
"""

import re

HARMLESS = re.compile(
    # The API and its parsers
    r"host|port|uds|grpc.*|(?:admin_)?api_key|(?:fastapi_)?root_path|ssl_.*|served_model_name|api_server_count|weight_version"
    r"|.*chat_template.*|completion_template|tool_.*|reasoning_.*|(?:override_)?generation_config|.*sampling_(?:params|defaults)"
    r"|(?!tokenizer_mode).*tokenizer.*|allow(?:ed)?_(?:.*media.*|auto_truncate)|media_.*|(?:incremental_)?stream(?!_interval)_?.*|max_logprobs|logprobs_mode"
    r"|structured_outputs_config\.reasoning_parser|(?:grammar|sampling)_backend|constrained_json_.*|enable_(?:cache_report|http2|strict_thinking)"
    r"|enable_custom_logit_processor|(?:random_)?seed|renderer_num_workers|max_(?:num_)?queued_.*|file_storage_path"
    # Logs, metrics and time limits
    r"|(?:.*_)?log(?:s|ging)?(?:_.*)?|.*metrics?(?:_.*)?|otlp_.*|.*_buckets|bucket_.*|.*timeout.*|watchdog_.*|show_time_cost"
    r"|collect_detailed_traces|enable_trace|crash_dump_folder|kv_events_config.*|use_tqdm_on_load"
    # Where the processes run, and how they find each other
    r"|.*_(?:addr|address|port|ib_device)|headless|nnodes|node_rank|numa_.*|base_gpu_id"
    r"|data_parallel_(?:size_local|start_rank|rank|backend|.*_lb)|load_balance_method|enable_p2p_check|disable_custom_all_reduce"
    # Where the files come from, and the host's memory
    r"|model(?:_path)?|(?:code_)?revision|hf_(?:token|config_path)|download_dir|trust_remote_code|config|safetensors_.*"
    r"|model_loader_extra_config\.(?:enable_multithread_load|num_threads)|weight_loader_.*|max_parallel_loading_workers|swap_space|mm_processor_cache_.*|mm_shm_.*"
    # The order of requests
    r"|schedul(?:e|ing)_.*|async_scheduling|disable_overlap_schedule|(?:enable_)?prefix_caching.*|.*radix_(?:cache|eviction_policy)"
    r"|enable_(?:mixed_chunk|priority_scheduling|chunked_prefill)|num_continuous_decode_steps"
    r"|skip_server_warmup|sleep_on_idle|disable_cascade_attn|(?:kernel_config\.)?(?:en|dis)able_flashinfer_autotune"
)

PLACING = re.compile(
    r"port|host|node_rank|headless|master_(?:addr|port)|dist_init_addr|nccl_port|api_server_count"
    r"|data_parallel_(?:start_rank|rank|address|rpc_port)"
)
"""The copies of one launch differ in these settings."""

_AT_MOST_512 = r"(?:[1-9]\d?|[1-4]\d\d|50\d|51[0-2])"
HARMLESS_VALUES = {
    "load_format": r"auto|pt|dummy|(?:fast)?safetensors|instanttensor|runai_streamer",
    "model_impl": "auto|vllm|sglang",
    "config_format": "auto|hf",
    "runner": "auto|generate",
    "device": "cuda",
    "distributed_executor_backend": "mp|ray|uni",
    "tokenizer_mode": "auto|hf|slow",
    "stream_interval": r"[1-9]\d*",
    "structured_outputs_config.backend": "auto|xgrammar|guidance|outlines|lm-format-enforcer",
    "dtype": "auto|bfloat16",
    "kv_cache_dtype": "auto|fp8|fp8_e4m3",
    "disable_hybrid_kv_cache_manager": "False",
    "mm_encoder_tp_mode": "data",  # The rules apply it.
}
"""The setting changes nothing that a verdict rests on while it has one of these values."""
SAVES_MEMORY = {
    "limit_mm_per_prompt": r"\d+",
    "skip_mm_profiling": "True",
    "optimization_level": r"\d",
    "compilation_config.mode": "[0-3]",
    "compilation_config.cudagraph_mode": "(?i:NONE|PIECEWISE|FULL_DECODE_ONLY|FULL_AND_PIECEWISE)",
    "compilation_config.max_cudagraph_capture_size": _AT_MOST_512,
    "compilation_config.cudagraph_capture_sizes": rf"\[(?:{_AT_MOST_512}(?:, )?)+\]",
    "max_cudagraph_capture_size": _AT_MOST_512,
    "cudagraph_capture_sizes": rf"\[?(?:{_AT_MOST_512}(?:, )?)+\]?",
    "cuda_graph_max_bs": _AT_MOST_512,
    "cuda_graph_max_bs_decode": _AT_MOST_512,
    "disable_prefill_cuda_graph": "True",
    "disable_piecewise_cuda_graph": "True",
}
"""With one of these values, the setting cannot stop a launch that has room, but it may rescue one that has not."""

CHANGES_WEIGHTS = re.compile(
    r"quantization_config|hf_overrides|json_model_override_args|model_impl|load_format|config_format|dtype|runner|convert"
    r"|cpu_offload_gb|offload_group_size|kt_weight_path|device|prefill_context_parallel_size|(?:attn_cp|moe_dp|dwdp)_size"
    r"|enable_paged_experts|modelopt_quant|torchao_config|kernel_config"
)
"""Such a setting changes the weights of a rank or their kernel, so that not even a refusal by our rules holds."""
SPLITS_OTHERWISE = {
    "moe_dense_tp_size": "MLP",
    "enable_dense_mlp_attn_tp": "MLP",
    "mm_enable_dp_encoder": "VISION",
    "limit_mm_per_prompt": "VISION",
    "ep_num_redundant_experts": "EXPERTS",
    "eplb_config": "EXPERTS",
    "disable_shared_experts_fusion": "SHARED",
}
"""The setting changes how the weights of this role are split. At most, each rank then holds all of them."""

NEEDS = {
    "enable_auto_tool_choice": "--tool-call-parser",
    "enable_log_outputs": "--enable-log-requests",
    "collect_detailed_traces": "--otlp-traces-endpoint",
}
"""vLLM refuses the setting without the flag."""
CLASHES = (
    ("headless", "api_server_count"),
    ("data_parallel_external_lb", "data_parallel_hybrid_lb"),
    ("data_parallel_rank", "data_parallel_hybrid_lb"),
)
"""Each is harmless alone, and some releases of vLLM refuse the two together."""
SUCCESSORS = {
    "--enable-flashinfer-allreduce-fusion": ("--flashinfer-allreduce-fusion-backend", "auto"),
    "--disable-fast-image-processor": ("--image-processor-backend", "pil"),
}
"""SGLang 1.0 replaced these flags, by `REMOVED_FLAGS` in its server_args.py."""

_ENGINE_VARIABLE = re.compile(r"(?:VLLM|SGLANG|SGL)_\w+")
_HARMLESS_VARIABLE = re.compile(
    r"\w*(?:TIMEOUT|LOG|CACHE_(?:DIR|ROOT)|COMPILE_CACHE|CONFIG_ROOT|WARMUP|PRECOMPILE|API_KEY|_PORT|HOST_IP|USAGE|DO_NOT_TRACK"
    r"|MULTIPROC_METHOD|MODELSCOPE|P2P_CHECK|PROFILER_DIR|DEV_MODE|SLEEP_WHEN_IDLE|AFFINITY|_NIXL_|RPC|HARMONY|RESPONSES"
    r"|ALLREDUCE|NCCL|_ROCM_|VIDEO|IMAGE|AUDIO|MEDIA|ASSETS|HEALTH|KEEP_ALIVE|FASTAPI|USE_V1)\w*"
)
VARIABLE_VALUES = {
    r"VLLM_WORKER_MULTIPROC_METHOD": "spawn|fork",
    r"VLLM_LOGGING_LEVEL": "(?i:DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL)",
    r"VLLM_\w*(?:TIMEOUT\w*|PORT|CONFIGURE_LOGGING)": r"\d+",
    r"PYTORCH_(?:CUDA_)?ALLOC_CONF": r"(?:(?!expandable_segments:(?!True|False))\w+:[\w.]+,?)*",
}
"""A variable of such a name is harmless with such a value. Another may stop the engine or torch."""
ANY_LENGTH = {"vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN", "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"}
"""The variable lets a context be longer than the model's."""


def is_engine_variable(name: str) -> bool:
    """An engine's variable may choose a kernel or move memory."""
    return bool(_ENGINE_VARIABLE.fullmatch(name)) and not _HARMLESS_VARIABLE.fullmatch(name)
