from hypothesis import strategies as st

import shardscope as ss
from shardscope.engines.backends import valid_choices
from shardscope.engines.releases import RELEASES
from shardscope.model.presets import presets

_OPTIONS = ("moe_backend", "linear_backend", "a2a_backend", "dispatch_dtype")


@st.composite
def plans(draw):
    """Any preset in any launch that the engine's flags can express."""
    engine = draw(st.sampled_from(list(RELEASES)))
    tp, dp = draw(st.sampled_from([1, 2, 3, 4, 6, 8, 16])), draw(st.sampled_from([1, 1, 2, 3]))
    sizes = st.sampled_from([1, 2, 4, tp])
    forced = {name: draw(st.just("auto") | st.sampled_from(valid_choices(engine, name))) for name in _OPTIONS}
    return ss.plan(
        draw(st.sampled_from(presets())),
        gpu=draw(st.sampled_from(["h100", "rtx-pro-6000"])),
        engine=f"{engine}=={draw(st.sampled_from(RELEASES[engine]))}",
        tp=tp,
        dp=dp,
        ep=draw(st.sampled_from([1, tp * dp]) if engine == "vllm" else sizes),
        attention_dp=draw(sizes) if engine == "sglang" and dp == 1 else 1,
        pp=draw(st.sampled_from([1, 1, 2, 3])),
        replicas=draw(st.sampled_from([1, 1, 2])),
        memory_fraction=draw(st.sampled_from([0.9, 0.85, 1.0])),
        **forced,
    )
