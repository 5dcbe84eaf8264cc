"""Compiles the product's own launches for a GPU that need not be here, and prints what the code holds.

A script, because kernels that were imported for the interpreter cannot be compiled.
Usage: python -m tests.kernels.compile_report 90
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from shardscope.kernels.spec import checked_spec
from shardscope.kernels.triton_path import prepare
from tests.kernels.cases import COMPILED

POINTERS = {
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.uint8: "*u8",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
}


def compile_launch(launch, capability):
    names = launch.kernel.arg_names
    pointers = {i: a for i, a in enumerate(launch.arguments) if isinstance(a, torch.Tensor)}
    signature = {
        name: "constexpr"
        if name in launch.constants
        else POINTERS[pointers[i].dtype]
        if i in pointers
        else "i32"
        for i, name in enumerate(names)
    }
    # What a real launch promises: aligned pointers, and nothing about the sizes.
    aligned = {(i,): [["tt.divisibility", 16]] for i, a in pointers.items() if a.data_ptr() % 16 == 0}
    source = ASTSource(launch.kernel, signature, launch.constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=launch.options)


def describe(launch, capability):
    kernel = compile_launch(launch, capability)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    ptx = kernel.asm["ptx"]
    loads = re.findall(r"ld\.global[\w.:]*?(?:\.v(\d))?\.[bfsu](\d+)\s", ptx)
    return {
        "kernel": launch.kernel.__name__,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "load_bits": [int(count or 1) * int(bits) for count, bits in loads],
        "values_per_thread": launch.constants["TILE_ROWS"]
        * launch.constants["TILE_COLUMNS"]
        // 32
        // launch.warps,
        "divisions": sorted(set(re.findall(r"\b(?:div|rcp)\.[\w.]*f32", ptx))),
        "fused_multiply_adds": len(re.findall(r"\bfma\.rn\.f32", ptx)),
        "flushes_subnormals": ".ftz" in ptx,
        "fp8_casts": sorted(set(re.findall(r"cvt\.[\w.]*e4m3[\w.]*", ptx))),
        "float64": ".f64" in ptx,
    }


def launches_of(case):
    x = torch.empty(case.shape, dtype=case.dtype)
    return prepare(x, checked_spec(x.shape, case.format, **case.options), native_fp8=True)[0]


if __name__ == "__main__":
    capability = int(sys.argv[1])
    print(
        json.dumps({str(case): [describe(one, capability) for one in launches_of(case)] for case in COMPILED})
    )
