"""How many ranks share out what."""

from dataclasses import asdict, dataclass

from shardscope.core.errors import ShardscopeError

MAX_GPUS = 1024


@dataclass(frozen=True, slots=True)
class Layout:
    """`ep` ranks share out the experts (1 is off); `replicas` are independent servers."""

    tp: int = 1
    ep: int = 1
    dp: int = 1
    pp: int = 1
    attention_dp: int = 1
    replicas: int = 1

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if type(value) is not int or not 1 <= value <= MAX_GPUS:
                raise ShardscopeError(f"{name} must be a whole number from 1 to {MAX_GPUS}, not {value!r}.")
        if self.gpus > MAX_GPUS:
            raise ShardscopeError(f"{self.label} uses {self.gpus} GPUs; the limit is {MAX_GPUS}.")

    @property
    def gpus(self) -> int:
        return self.tp * self.dp * self.pp * self.replicas

    @property
    def caches(self) -> int:
        """Count the groups of ranks that keep a KV cache of their own."""
        return self.dp * self.attention_dp * self.replicas

    @property
    def label(self) -> str:
        """Return a label such as 'TP8', 'TP8 EP8' or '2× TP4'."""
        sizes = {"DP": self.dp, "PP": self.pp, "EP": self.ep, "attention DP": self.attention_dp}
        words = [f"TP{self.tp}", *(f"{name}{size}" for name, size in sizes.items() if size > 1)]
        return (f"{self.replicas}× " if self.replicas > 1 else "") + " ".join(words)

    def to_dict(self) -> dict[str, int]:
        return asdict(self)
