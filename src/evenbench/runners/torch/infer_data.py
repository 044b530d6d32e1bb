"""Turns the user's texts, images or recordings into a model's inputs, with the model's own preprocessing."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.runners.inference_job import Inputs
from evenbench.runners.inference_reference import LABELS, read_arrays
from evenbench.runners.inference_tools import Request, UserError, explained
from evenbench.runners.torch.infer_models import Source, config_of

READS = {"texts": ("input_ids",), "images": ("pixel_values", "x"), "recordings": ("input_values", "input_features")}


def rows_for(request: Request, batch: Inputs) -> Inputs:
    """Return the user's rows, shaped like this batch's."""
    data, source = request["data"], request["source"]
    if data["kind"] == "arrays":
        return read_arrays(data["path"], batch)
    if next(iter(batch)) not in READS[data["kind"]]:
        raise UserError(f"`data` holds {data['kind']}, and the model takes {next(iter(batch))}. Give it those.")
    items, labels = json.loads(Path(data["path"]).read_bytes())
    made = {"texts": _tokenised, "images": _pixels, "recordings": _sound}[data["kind"]](source, items, batch)
    # An input that the data lacks, such as a decoder's, keeps its made-up value.
    rows = {name: made.get(name, array[:1].repeat(len(items), 0)).astype(array.dtype) for name, array in batch.items()}
    return rows | ({LABELS: _class_numbers(source, labels)} if labels else {})


def _preprocessor(kind: str, source: Source) -> Any:
    import transformers

    try:
        return getattr(transformers, kind).from_pretrained(source["path"], trust_remote_code=source["remote_code"])
    except Exception as error:
        raise UserError(f"the model has no {kind[4:]} ({explained(error)}). Give `data` as an .npz file.") from None


def _tokenised(source: Source, texts: list[str], batch: Inputs) -> Inputs:
    tokenizer = _preprocessor("AutoTokenizer", source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    length = batch["input_ids"].shape[1]
    return dict(tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="np"))


def _pixels(source: Source, files: list[str], batch: Inputs) -> Inputs:
    from PIL import Image, ImageOps

    if source["kind"] == "timm":
        from timm import data

        transform = data.create_transform(
            **data.resolve_data_config(pretrained_cfg=config_of(source)["pretrained_cfg"])
        )
    else:
        processor = _preprocessor("AutoImageProcessor", source)

        def transform(image: Any) -> Any:
            return processor(image, return_tensors="pt")["pixel_values"][0]

    rows = []
    for file in files:
        try:
            with Image.open(file) as image:
                rows.append(transform(ImageOps.exif_transpose(image).convert("RGB")).numpy())
        except OSError as error:
            raise UserError(f"{file} can't be read as an image ({error}). Mend it, or remove it.") from None
    if len({row.shape for row in rows}) > 1:
        raise UserError("the model leaves each image its own proportions. Give images of one size.")
    return {next(iter(batch)): np.stack(rows)}


def _sound(source: Source, files: list[str], batch: Inputs) -> Inputs:
    import soundfile

    extractor = _preprocessor("AutoFeatureExtractor", source)
    waves = []
    for file in files:
        try:
            wave, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise UserError(f"{file} can't be read as sound ({error}). Mend it, or remove it.") from None
        if rate != extractor.sampling_rate:
            raise UserError(
                f"{file} has {rate} samples a second, and the model {extractor.sampling_rate}. Resample it."
            )
        waves.append(wave.mean(axis=1))
    length = {"max_length": batch["input_values"].shape[1]} if "input_values" in batch else {}
    made = extractor(waves, sampling_rate=rate, padding="max_length", truncation=True, return_tensors="np", **length)
    return dict(made)


def _class_numbers(source: Source, labels: list[str]) -> Any:
    config = config_of(source)
    names = config.get("id2label") or dict(enumerate(config.get("label_names", [])))
    # ImageNet's classes have several names each, with commas between.
    known = {
        name.strip().casefold(): int(number) for number, each in names.items() for name in (each, *each.split(","))
    }
    for label in labels:
        if label not in known and not label.isdecimal():
            some = ", ".join(list(known)[:5]) or "they have no names"
            raise UserError(
                f"the label {label!r} is none of the model's classes ({some}). Use those, or their numbers."
            )
    return np.array([known[label] if label in known else int(label) for label in labels])
