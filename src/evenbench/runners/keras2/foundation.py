"""Fits or runs the BERT of KerasNLP and the SAM of KerasCV, in Keras 2."""

from __future__ import annotations

from itertools import chain

from evenbench.runners.foundation_job import FoundationJob
from evenbench.runners.keras import weight_maps
from evenbench.runners.keras.conditions import set_conditions
from evenbench.runners.keras.foundation_loop import KerasTask, bert_shape, bert_task, in_float32, run, segmenting_task


def bert(job: FoundationJob) -> KerasTask:
    from keras_nlp import models

    model = models.BertClassifier(models.BertBackbone(**bert_shape(job)), job.spec["classes"], dropout=job.dropout)
    return bert_task(model, weight_maps.bert(model))


def sam(job: FoundationJob) -> KerasTask:
    from keras_cv import models

    vision = job.config["vision_config"]
    decoding = job.config["mask_decoder_config"]
    side = vision["image_size"]
    channels = vision["output_channels"]
    encoder = models.ViTDetBackbone(
        include_rescaling=False,
        input_shape=(side, side, 3),
        embed_dim=vision["hidden_size"],
        depth=vision["num_hidden_layers"],
        num_heads=vision["num_attention_heads"],
        out_chans=channels,
        global_attention_indices=vision["global_attn_indexes"],
        **{key: vision[key] for key in ("patch_size", "mlp_dim", "window_size")},
    )
    if job.is_training:
        return KerasTask(encoder, weight_maps.image_encoder(encoder), lambda batch: batch["images"], lambda *_: {})
    prompts = in_float32(
        models.SAMPromptEncoder,
        embed_dim=channels,
        image_embedding_size=(side // vision["patch_size"],) * 2,
        input_image_size=(side, side),
    )
    two_way = models.TwoWayTransformer(
        depth=decoding["num_hidden_layers"],
        embed_dim=channels,
        num_heads=decoding["num_attention_heads"],
        mlp_dim=decoding["mlp_dim"],
    )
    masks = models.SAMMaskDecoder(
        transformer_dim=channels, transformer=two_way, iou_head_hidden_dim=decoding["iou_head_hidden_dim"]
    )
    model = models.SegmentAnythingModel(backbone=encoder, prompt_encoder=prompts, mask_decoder=masks)
    links = weight_maps.image_encoder(encoder), weight_maps.prompt_encoder(prompts), weight_maps.mask_decoder(masks)
    return segmenting_task(model, chain(*links))


TASKS = {"bert": bert, "sam": sam}


def main() -> None:
    job = FoundationJob()
    set_conditions("tensorflow", job)
    run(job, TASKS)


if __name__ == "__main__":
    main()
