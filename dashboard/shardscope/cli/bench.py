"""`shardscope bench`."""

from shardscope.cli.parsing import command, flag, option


@command()
@option("--device", default="auto", help="cpu, cuda or cuda:N. auto takes the GPU if there is one.")
@flag("--json", "as_json", help="Print the timings as JSON, to import later.")
def bench(device: str, as_json: bool) -> None:
    """Time each quantize kernel beside a plain copy and its peers, and matrix products with and without padding."""
    from shardscope.kernels.bench.printing import print_benchmark

    print_benchmark(device, as_json)
