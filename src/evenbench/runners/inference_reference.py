"""Writes the inputs that all runtimes get, and the model's own answers to them, which the harness keeps as its key."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.runners.inference_inputs import Axes, drawn_like, resized, size_of, unusual, variable_axes
from evenbench.runners.inference_job import Call, Inputs, copied, write_answers
from evenbench.runners.inference_tools import Request, UserError, explained

USUAL_BATCHES = 4
#: The most rows that calibrate a quantised model, and that grade it: of the user's data, and of made-up data.
CALIBRATION_ROWS = 128
GRADED_ROWS = 400
MADE_UP_ROWS = 32
LABELS = "labels"


@dataclass
class Reference:
    """The model as its author runs it."""

    call: Call
    example: Inputs
    output_names: list[str]
    #: Moves every weight by up to this share of itself, for good.
    nudge: Callable[[float], None]
    #: Returns the user's rows at the shape of this batch, with any `LABELS`.
    rows: Callable[[Inputs], Inputs] | None

    def takes(self, inputs: Inputs) -> bool:
        return self.first_output(inputs) is not None

    def first_output(self, inputs: Inputs) -> Any:
        """Return None unless it answers these inputs with numbers."""
        try:
            outputs = self.call(copied(inputs))
        except Exception:
            return None
        return None if any(np.isnan(output).any() for output in outputs) else np.array(outputs[0])


def write_reference(model: Reference, request: Request, target: Path) -> dict[str, Any]:
    """Write the check's cases, with the answers of the model and of its twins."""
    batches = _Batches(model, request)
    usual = batches.held_out(USUAL_BATCHES)
    cases = {f"usual-{number}": inputs for number, inputs in enumerate(usual)}
    others = unusual(usual[0]) | _other_shapes(usual[1:], batches.axes)
    cases |= {name: inputs for name, inputs in others.items() if model.takes(inputs)}
    inputs = target / "inputs"
    _save(cases, inputs)
    # An exporter fixes an axis of size 1.
    batch = max(2, size_of(batches.first, batches.axes, "batch") or 0)
    _save({"any": resized(batches.first, batches.axes, "batch", batch), "fixed": batches.first}, target / "export")

    _write_expected(model, inputs, list(cases), target)
    write_answers(model.call, inputs, list(cases)[:USUAL_BATCHES], target / "again.npz")
    dice = np.random.default_rng(0)
    for precision, share in sorted(request["nudges"].items(), key=lambda item: item[1]):
        model.nudge(share)

        def twin(given: Inputs, share: float = share) -> Any:
            return model.call({name: nudged(array, share, dice) for name, array in given.items()})

        write_answers(twin, inputs, list(cases), target / f"twin-{precision}.npz")
    return {
        "cases": list(cases),
        "other_shapes": [name for name in cases if name.startswith("other-")],
        "shapes": {name: list(array.shape) for name, array in batches.first.items()},
        "dtypes": {name: str(array.dtype) for name, array in batches.first.items()},
        "axes": batches.axes,
        "output_names": model.output_names,
        "batch_size": batches.size,
        "has_own_data": model.rows is not None,
    }


def write_grading(model: Reference, request: Request, target: Path) -> dict[str, Any]:
    """Write the batches that calibrate a quantised model, and others that grade it, with the model's own answers."""
    batches = _Batches(model, request)
    calibration_rows, graded_rows = batches.counts()
    _save({f"calibration-{n}": each for n, each in enumerate(batches.calibration(calibration_rows))}, target / "inputs")
    held_out = batches.held_out(max(2, graded_rows // batches.size))
    graded = {f"graded-{number}": inputs for number, inputs in enumerate(held_out)}
    _save(graded, target / "inputs")
    _write_expected(model, target / "inputs", list(graded), target)
    rows = min(graded_rows, len(graded) * batches.size)
    return {"cases": list(graded), "rows": rows, "labels": batches.held_out_labels(rows)}


def _write_expected(model: Reference, inputs: Path, cases: list[str], target: Path) -> None:
    if refused := write_answers(model.call, inputs, cases, target / "expected.npz"):
        cause = next(iter(refused.values()))
        raise UserError(f"the model fails on some of its inputs ({cause}). Give `data` that it takes.")


def nudged(array: Any, share: float, dice: Any) -> Any:
    if array.dtype.kind != "f":
        return array
    return np.array(array * (1 + share * (2 * dice.random(array.shape, np.float32) - 1)), array.dtype)


def read_arrays(path: str, example: Inputs) -> Inputs:
    """Read the user's rows from a NumPy file, without pickles."""
    try:
        loaded = np.load(path)
        arrays = {next(iter(example)): loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:
        raise UserError(f"{path} can't be read ({explained(error)}). Save plain arrays with numpy.savez.") from None
    labels = {LABELS: arrays.pop(LABELS)} if LABELS in arrays and LABELS not in example else {}
    if list(arrays) == [f"arr_{number}" for number in range(len(example))] or len(arrays) == len(example) == 1:
        arrays = dict(zip(example, arrays.values(), strict=True))
    if arrays.keys() != example.keys():
        raise UserError(f"{path} holds {', '.join(arrays)}, and the model takes {', '.join(example)}. Name them so.")
    for name, array in arrays.items():
        is_numeric = array.dtype.kind in "fiub"
        if not is_numeric or (array.dtype.kind == "f" and example[name].dtype.kind != "f"):
            raise UserError(
                f"{name} in {path} is {array.dtype}, and the model takes {example[name].dtype}. Convert it."
            )
    if labels and (labels[LABELS].ndim != 1 or labels[LABELS].dtype.kind not in "iu"):
        raise UserError(f"{LABELS} in {path} must hold one class number for each row.")
    return {name: arrays[name].astype(array.dtype) for name, array in example.items()} | labels


class _Batches:
    """Batches of the timed shape. Those that are held out are never seen by an exporter or a quantiser."""

    def __init__(self, model: Reference, request: Request) -> None:
        self._model = model
        self._dice = np.random.default_rng(request["seed"])
        axes = variable_axes(model.example, model.first_output)
        first = model.example
        for role, key in (("batch", "batch_size"), ("length", "sequence_length")):
            first = _with_size(first, axes, role, key, request[key])
        leading = next(iter(first.values()))
        self.size = size_of(first, axes, "batch") or (len(leading) if leading.ndim > 1 else 1)
        if model.rows and (leading.shape[:1] != (self.size,) or any(found.get("batch") for found in axes.values())):
            raise UserError("`data` needs a model whose inputs have the batch first. Wrap yours in a module that has.")
        self._rows: Inputs = model.rows(first) if model.rows else {}
        self._labels = self._rows.pop(LABELS) if LABELS in self._rows and LABELS not in first else None
        if self._rows:
            counts = {len(np.atleast_1d(array)) for array in (*self._rows.values(), self._labels) if array is not None}
            if len(counts) > 1 or min(counts) < 2:
                raise UserError("`data` needs as many rows of each input and of its labels, and at least 2.")
            order = self._dice.permutation(counts.pop())
            self._calibration, self._held_out = np.split(order, [min(CALIBRATION_ROWS, max(1, len(order) // 4))])
            first = self._taken(self._calibration, 0)
            if request["sequence_length"] and size_of(first, axes, "length") != request["sequence_length"]:
                raise UserError("the arrays of `data` have a length of their own. Leave `sequence_length` out.")
        try:
            model.call(copied(first))
        except Exception as error:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in first.items())
            raise UserError(f"the model fails on its inputs ({shapes}): {explained(error)}") from None
        self.first = first
        self.axes = axes if request["shapes"] == "any" else {name: {} for name in axes}
        self._drawn = [] if self._rows else self._free_inputs()

    def _free_inputs(self) -> list[str]:
        """Name the inputs that may be drawn at random. Others, such as a scale or sorted offsets, stay as given."""

        def may_draw(names: list[str]) -> bool:
            return all(self._model.takes(drawn_like(self.first, self._dice, names)) for _ in range(2))

        # A lone number is more often a setting than a sample.
        names = [name for place, (name, array) in enumerate(self.first.items()) if not place or array.size > 1]
        return names if may_draw(names) else [name for name in names if may_draw([name])]

    def counts(self) -> tuple[int, int]:
        """Return how many rows calibrate, and how many grade."""
        if not self._rows:
            return MADE_UP_ROWS, MADE_UP_ROWS
        return len(self._calibration), min(GRADED_ROWS, len(self._held_out))

    def calibration(self, rows: int) -> Iterator[Inputs]:
        for number in range(max(1, rows // self.size)):
            yield self._taken(self._calibration, number) if self._rows else self._made_up()

    def held_out(self, count: int) -> list[Inputs]:
        return [self._taken(self._held_out, number) if self._rows else self._made_up() for number in range(count)]

    def held_out_labels(self, rows: int) -> list[int] | None:
        return None if self._labels is None else list(self._labels[self._held_out[:rows]].tolist())

    def _taken(self, order: Any, number: int) -> Inputs:
        chosen = order.take(range(number * self.size, (number + 1) * self.size), mode="wrap")
        return {name: array[chosen] for name, array in self._rows.items()}

    def _made_up(self) -> Inputs:
        return drawn_like(self.first, self._dice, self._drawn)


def _with_size(inputs: Inputs, axes: Axes, role: str, key: str, size: int | None) -> Inputs:
    first = next(iter(inputs.values()))
    if not size:
        return inputs
    if size_of(inputs, axes, role) is None and (role != "batch" or first.shape[:1] != (size,)):
        raise UserError(f"the model takes no other {role} than that of its example, {first.shape}. Leave `{key}` out.")
    return resized(inputs, axes, role, size)


def _other_shapes(usual: list[Inputs], axes: Axes) -> dict[str, Inputs]:
    inputs = usual[0]
    found = {}
    if batch := size_of(inputs, axes, "batch"):
        # Its rows differ, or an export that answers only the first would pass.
        along = {name: roles["batch"] for name, roles in axes.items() if "batch" in roles}
        joined = {name: np.concatenate([each[name] for each in usual], axis) for name, axis in along.items()}
        found["other-batch"] = resized(inputs | joined, axes, "batch", 3 if batch != 3 else 5)
    if length := size_of(inputs, axes, "length"):
        found["other-shorter"] = resized(inputs, axes, "length", max(2, length * 3 // 8))
        found["other-longer"] = resized(inputs, axes, "length", length * 3 // 2 + 1)
    return found


def _save(batches: dict[str, Inputs], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, inputs in batches.items():
        np.savez(folder / f"{name}.npz", **inputs)
