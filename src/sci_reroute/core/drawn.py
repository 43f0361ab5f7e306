"""Several draws from a model's posterior, side by side in one batch."""

from torch import Tensor

from sci_reroute.core.correction import Correction
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import add_fields

DRAW = "posterior draw"


class Drawn(Emulator):
    """`model`, with one of `draws` added in each row: that whose number is in the carry, under DRAW. -1 adds none."""

    module: Emulator

    def __init__(self, model: Emulator, draws: Correction) -> None:
        step = {"history": model.history, "next_step": model.next_step, "prescribed": model.prescribed}
        super().__init__(model, model.inputs, model.outputs, **step)  # type: ignore[arg-type]
        self.draws, self.training = draws.with_a_zero(), model.training
        self.past, self.input_keys, self.record = model.past, model.input_keys, model.record

    @property
    def original(self) -> Emulator:
        return self.module.original

    def fill_for(self, name: str) -> Tensor | None:
        return self.module.fill_for(name)

    def check(self, fields: Fields) -> None:
        self.module.check(fields)

    def forward(
        self, fields: Fields, prescribed: Fields | None = None, carry: Fields | None = None
    ) -> Fields:
        model, carry = self.module, {} if carry is None else carry
        if (draw := carry.pop(DRAW, None)) is None:
            return model(fields, prescribed, carry)
        increments = add_fields(model.increments(fields), self.draws.increments(model, fields, draw))
        predicted = model.predict_with(fields, increments, carry)
        outputs = model.constrain(
            self.draws.added_to(predicted, model, fields, draw), fields, prescribed or {}, carry
        )
        carry[DRAW] = draw
        return outputs
