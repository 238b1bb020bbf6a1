"""The network that `compile`, `compress` and `load` return."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from reluc.files import PathLike
from reluc_core.arrays import Floats
from reluc_core.compiled import Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError

if TYPE_CHECKING:
    from reluc.saving import Saved


class Network(Compiled):
    """A callable network with its evidence. Someone else's network has no `fit` and no `error`."""

    @classmethod
    def of(cls, compiled: Compiled) -> "Network":
        return cls(**{field.name: getattr(compiled, field.name) for field in fields(Compiled)})

    @property
    def neurons(self) -> int:
        """Hidden units."""
        return self.graph.neurons

    @property
    def depth(self) -> int:
        """Hidden layers."""
        return self.graph.depth

    @property
    def width(self) -> int:
        """Units in the widest hidden layer."""
        return self.graph.width

    @property
    def parameters(self) -> int:
        """Weights and biases that are not zero."""
        return self.graph.parameters

    @property
    def domain(self) -> Domain | dict[str, Domain] | None:
        if self.box is None:
            return None
        return (
            self.box[0] if len(self.box) == 1 else dict(zip(self.variables, self.box, strict=True))
        )

    @property
    def error(self) -> float | None:
        """The bound on the distance from the target to an exported file, on the domain."""
        return self.claim.error if self.claim else None

    @property
    def rounding(self) -> float | None:
        """The measured part of `error`: what a runtime's arithmetic may add."""
        return self.claim.rounding if self.claim else None

    @property
    def proved(self) -> bool:
        """Whether the rest of `error` is proved."""
        return bool(self.claim and self.claim.proved)

    @property
    def norm(self) -> str:
        """What `error` bounds: the "max", "mean" or "mean-square" error."""
        return self.claim.norm if self.claim else "max"

    @property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """A chain of dense (weight, bias) pairs, with a ReLU after each but the last.

        A weight is shaped (neurons, inputs). Skip edges become neurons that carry their values.
        """
        from reluc_core.passes.pipeline import schedule

        if not self.graph.is_relu:
            raise RelucError(
                "this network has smooth activations, so it is no chain of ReLU layers; "
                "read net.graph.layers, or compress it to ReLUs first"
            )
        chain = self.graph if self.graph.is_chain else schedule(self.graph)
        return [(layer.weight.toarray(), layer.bias.copy()) for layer in chain.layers]

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate the stored weights in float64."""
        return self.graph(x)

    def save(self, path: PathLike, form: str | None = None, *, opset: int | None = None) -> "Saved":
        """Write a .onnx, .json, .py or .h file, which appears only once it has passed its check."""
        from reluc.saving import save

        return save(self, [path], form=form, opset=opset)[0]

    def to_torch(self) -> Any:
        """The network as a `torch.nn.Module`; with one input, a drop-in activation."""
        from reluc_exporters.torch import to_module

        return to_module(self)

    def __str__(self) -> str:
        from reluc.report import aligned, network_rows

        return aligned(network_rows(self))

    def __repr__(self) -> str:
        error = f", error {self.claim.error:.4e}" if self.claim else ""
        return f"<Network: {self.neurons} neurons in {self.depth} layers, {self.dtype}{error}>"
