"""Which variants of a model a tune tries, and in which order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from evenbench.analysis.tuning import CLOSE, Standing
from evenbench.envs.catalog import Definition, definitions
from evenbench.records.plan import Contender, Tune
from evenbench.shapes.calls.artefacts import lacking_precision
from evenbench.shapes.calls.models import Model
from evenbench.shapes.calls.tools import FAMILY
from evenbench.system import machine

#: A batch grows by this factor, up to this size, for as long as that gains this much.
BATCH_FACTOR = 4
LARGEST_BATCH = 1024
BATCH_GAIN = 1.05


def next_variants(tune: Tune, model: Model, standings: list[Standing]) -> list[Contender]:
    """Try the quick runtimes, then the leaders' precisions and batches, the runtimes that compile, and finer knobs."""
    search = _Search(tune, model, standings)
    found = [
        *search.runtimes(compiling=False),
        *search.lower_precisions(),
        *search.larger_batches(),
        *search.runtimes(compiling=True),
        *search.knobs(),
    ]
    return list({variant.name: variant for variant in found if search.can_run(variant)}.values())


class _Search:
    def __init__(self, tune: Tune, model: Model, standings: list[Standing]) -> None:
        self._tune = tune
        self._model = model
        self._baseline = standings[0].contender
        self._ran = sorted((each for each in standings if each.seconds), key=lambda each: each.seconds or 0)
        sound = [each for each in self._ran if not each.is_lossy]
        allowed = [each for each in sound if each.may_be_recommended] or sound or standings[:1]
        self._best = allowed[0]
        #: Those that are faster but break a limit are here too, as a knob may mend that.
        self._leaders = [each for each in sound if (each.seconds or 0) <= CLOSE * (self._best.seconds or 0)]

    def runtimes(self, compiling: bool) -> Iterator[Contender]:
        """Each starts from the best batch so far, since compiling for another would take as long again."""
        for runner in definitions().values():
            if FAMILY in runner.families and bool(runner.compiler) == compiling and not self._has_run(runner):
                batch = {"batch_size": self._best.contender.params["batch_size"]} if compiling else {}
                yield self._variant(self._baseline, runner, **batch)

    def lower_precisions(self) -> Iterator[Contender]:
        """Give the leaders each precision. Runtimes differ most in int8, so all quick ones get that."""
        for standing in self._leaders:
            if standing.contender.precision == self._baseline.precision:
                for precision in ("bf16", "fp16", "tf32"):
                    yield self._variant(standing.contender, precision=precision)
        # On made-up inputs it can't be recommended, so one variant shows what it would gain.
        has_own_data = self._model.reference.facts["has_own_data"]
        plain = [
            each.contender for each in self._ran if not each.is_lossy and each.contender.name == each.contender.use
        ]
        quantised = list(filter(self.can_run, (self._variant(each, precision="int8") for each in plain)))
        if has_own_data:
            yield from quantised
        elif not any(each.contender.precision == "int8" for each in self._ran):
            yield from quantised[:1]

    def larger_batches(self) -> Iterator[Contender]:
        axes = self._model.reference.facts["axes"]
        is_free = not self._baseline.params["batch_size"] and any("batch" in found for found in axes.values())
        if self._tune.objective == "latency" or not is_free:
            return
        for standing in self._leaders:
            contender, size = standing.contender, standing.result.work["batch_size"]
            alike = [each for each in self._ran if self._differ_in_batch_alone(each.contender, contender)]
            smaller = [each.seconds or 0 for each in alike if each.result.work["batch_size"] < size]
            still_gains = all(seconds > BATCH_GAIN * (standing.seconds or 0) for seconds in smaller)
            if still_gains and standing.may_be_recommended and size * BATCH_FACTOR <= LARGEST_BATCH:
                yield self._variant(contender, batch_size=size * BATCH_FACTOR)

    def knobs(self) -> Iterator[Contender]:
        has_images = any(len(shape) == 4 for shape in self._model.reference.facts["shapes"].values())
        for standing in self._leaders:
            contender = standing.contender
            ignored = definitions()[contender.use or ""].families[FAMILY].ignores
            threads = len(machine.usable_cores()[: contender.threads])
            if contender.device == "cpu" and threads > 1 and not self._baseline.threads:
                yield self._variant(contender, threads=threads // 2)
            if has_images and "layout" not in ignored:
                yield self._in_other_layout(contender)
            if "autotune" not in ignored:
                yield self._variant(contender, autotune=True)
        if has_images and self._baseline.use == "torch":  # It can more than make up a gap to the leaders.
            yield self._in_other_layout(self._baseline)

    def _in_other_layout(self, contender: Contender) -> Contender:
        return self._variant(contender, layout="channels_last" if contender.params["layout"] == "usual" else "usual")

    def can_run(self, variant: Contender) -> bool:
        runner = definitions()[variant.use or ""]
        family = runner.families[FAMILY]
        features = {variant.device, variant.precision, "onnx-file" if self._model.params["kind"] == "onnx" else None}
        return (
            runner.name in (self._tune.runtimes or [runner.name])
            and variant.device in runner.devices
            and variant.precision in family.only.get("precision", ["fp32"])
            and (variant.precision != "tf32" or variant.device == "cuda")
            and not any(together <= features for together in family.lacks.values())
            and not lacking_precision(variant, self._model)
        )

    def _has_run(self, runner: Definition) -> bool:
        return any(each.contender.use == runner.name for each in self._ran)

    def _differ_in_batch_alone(self, first: Contender, second: Contender) -> bool:
        return self._variant(first, batch_size=None).name == self._variant(second, batch_size=None).name

    def _variant(self, origin: Contender, runner: Definition | None = None, **changes: Any) -> Contender:
        """Change a contender, and name it by all in which it differs from the baseline."""
        baseline = self._baseline
        conditions = {key: changes.pop(key) for key in ("precision", "threads") if key in changes}
        variant = origin.model_copy(update=conditions | {"params": origin.params | changes})
        if runner:
            variant.use, variant.options = runner.name, runner.options
            if runner.folder != definitions()[baseline.use or ""].folder:  # The user's environment is the model's.
                variant.python, variant.packages = None, []
        ours, theirs = (
            {"precision": each.precision, "threads": each.threads} | each.params for each in (variant, baseline)
        )
        label = ", ".join(f"{key}={value}" for key, value in ours.items() if value != theirs[key])
        variant.name = f"{variant.use}[{label}]" if label else variant.use or ""
        return variant
