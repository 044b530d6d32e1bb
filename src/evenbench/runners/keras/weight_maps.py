"""Where each tensor of transformers and diffusers lies in the models of KerasHub, KerasNLP and KerasCV."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from evenbench.runners.keras.weight_links import (
    DENSE,
    FROM_HEADS,
    HEADS_FIRST,
    INTO_HEADS,
    SAME,
    Layout,
    Link,
    affine,
    single,
)

Links = Iterator[Link]


def _each(prefix: str, layers: dict[str, Any], layout: Layout | None = None) -> Links:
    for name, layer in layers.items():
        yield from affine(f"{prefix}.{name}", layer, layout)


def _in_order(prefix: str, names: list[str], holder: Any) -> Links:
    """Link the innermost layers with weights, in the order in which they are called."""
    layers = [
        layer
        for layer in holder._flatten_layers()
        if layer.weights and not list(layer._flatten_layers(include_self=False))
    ]
    return _each(prefix, dict(zip(names, layers, strict=True)))


def bert(model: Any) -> Links:
    layer = model.backbone.get_layer
    tables = {"word": "token", "position": "position", "token_type": "segment"}
    embeddings = {f"{name}_embeddings": layer(f"{keras_name}_embedding") for name, keras_name in tables.items()}
    yield from _each("bert.embeddings", embeddings, SAME)
    yield from affine("bert.embeddings.LayerNorm", layer("embeddings_layer_norm"))
    for index in range(model.backbone.num_layers):
        block = layer(f"transformer_layer_{index}")
        prefix = f"bert.encoder.layer.{index}"
        attention = block._self_attention_layer
        for part in ("query", "key", "value"):
            yield from affine(f"{prefix}.attention.self.{part}", getattr(attention, f"_{part}_dense"))
        yield from affine(f"{prefix}.attention.output.dense", attention._output_dense, FROM_HEADS)
        yield from affine(f"{prefix}.attention.output.LayerNorm", block._self_attention_layer_norm)
        yield from affine(f"{prefix}.intermediate.dense", block._feedforward_intermediate_dense)
        yield from affine(f"{prefix}.output.dense", block._feedforward_output_dense)
        yield from affine(f"{prefix}.output.LayerNorm", block._feedforward_layer_norm)
    yield from affine("bert.pooler.dense", layer("pooled_dense"))
    yield from affine("classifier", model.get_layer("logits"))


def _decoder_block(index: int, attention: list[Any], into_heads: Layout, others: list[Any]) -> Links:
    prefix = f"model.layers.{index}"
    yield from _each(
        f"{prefix}.self_attn", dict(zip(("q_proj", "k_proj", "v_proj"), attention, strict=False)), into_heads
    )
    yield from affine(f"{prefix}.self_attn.o_proj", attention[3], FROM_HEADS)
    names = ("input_layernorm", "post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
    yield from _each(prefix, dict(zip(names, others, strict=True)))


def gemma(model: Any) -> Links:
    yield from single("model.embed_tokens.weight", model.backbone.token_embedding.embeddings)
    for index, block in enumerate(model.backbone.transformer_layers):
        attention = [getattr(block.attention, f"{part}_dense") for part in ("query", "key", "value", "output")]
        others = [block.pre_attention_norm, block.pre_ffw_norm, block.gating_ffw, block.gating_ffw_2, block.ffw_linear]
        yield from _decoder_block(index, attention, HEADS_FIRST, others)
    yield from affine("model.norm", model.backbone.layer_norm)


def mistral(model: Any) -> Links:
    yield from single("model.embed_tokens.weight", model.backbone.token_embedding.embeddings)
    yield from single("lm_head.weight", model.backbone.token_embedding.reverse_embeddings, DENSE)
    for index, block in enumerate(model.backbone.transformer_layers):
        attention = [getattr(block._self_attention_layer, f"_{p}_dense") for p in ("query", "key", "value", "output")]
        others = [block._self_attention_layernorm, block._feedforward_layernorm]
        others += [getattr(block, f"_feedforward_{part}_dense") for part in ("gate", "intermediate", "output")]
        yield from _decoder_block(index, attention, INTO_HEADS, others)
    yield from affine("model.norm", model.backbone.layer_norm)


def image_encoder(model: Any) -> Links:
    patches, positions, *blocks, neck = [layer for layer in model.layers if layer.weights]
    yield from affine("vision_encoder.patch_embed.projection", patches.projection)
    yield from single("vision_encoder.pos_embed", positions.pos_embed)
    for index, block in enumerate(blocks):
        prefix = f"vision_encoder.layers.{index}"
        attention = block.attention
        yield from _each(prefix, {"layer_norm1": block.layer_norm1, "layer_norm2": block.layer_norm2})
        yield from _each(prefix, {"attn.qkv": attention.qkv, "attn.proj": attention.projection})
        yield from _in_order(prefix, ["mlp.lin1", "mlp.lin2"], block.mlp_block)
        # KerasCV spells it so.
        relative = getattr(attention, "add_decomposed_relative_pe", None) or attention.add_decomposed_reative_pe
        for name in ("rel_pos_h", "rel_pos_w"):
            yield from single(f"{prefix}.attn.{name}", getattr(relative, name))
    yield from _in_order("vision_encoder.neck", ["conv1", "layer_norm1", "conv2", "layer_norm2"], neck)


def prompt_encoder(layer: Any) -> Links:
    """Link all but the part for masks, which are not among the prompts."""
    frequencies = layer.positional_embedding_layer.positional_encoding_gaussian_matrix
    yield from single("shared_image_embedding.positional_embedding", frequencies)
    points = ("background_point", "foreground_point", "top_left_corner", "bottom_right_corner")
    names = {f"point_embed.{index}": f"{point}_embed" for index, point in enumerate(points)}
    names |= {name: name for name in ("not_a_point_embed", "no_mask_embed")}
    yield from _each("prompt_encoder", {name: getattr(layer, attribute) for name, attribute in names.items()}, SAME)


def _attention(prefix: str, layer: Any) -> Links:
    parts = {"q_proj": layer.query_proj, "k_proj": layer.key_proj, "v_proj": layer.value_proj}
    return _each(prefix, parts | {"out_proj": layer.out_proj})


def mask_decoder(layer: Any) -> Links:
    yield from _each("mask_decoder", {"iou_token": layer.iou_token, "mask_tokens": layer.mask_tokens}, SAME)
    two_way = layer.transformer
    top = "mask_decoder.transformer"
    for index, block in enumerate(two_way.layers):
        prefix = f"{top}.layers.{index}"
        yield from _attention(f"{prefix}.self_attn", block.self_attention)
        for way in ("token_to_image", "image_to_token"):
            yield from _attention(f"{prefix}.cross_attn_{way}", getattr(block, f"cross_attention_{way}"))
        yield from _each(prefix, {f"layer_norm{n}": getattr(block, f"layer_norm{n}") for n in (1, 2, 3, 4)})
        yield from _in_order(prefix, ["mlp.lin1", "mlp.lin2"], block.mlp_block)
    yield from _attention(f"{top}.final_attn_token_to_image", two_way.final_attention_token_to_image)
    yield from affine(f"{top}.layer_norm_final_attn", two_way.final_layer_norm)
    yield from _in_order(
        "mask_decoder", ["upscale_conv1", "upscale_layer_norm", "upscale_conv2"], layer.output_upscaling
    )
    heads = {f"output_hypernetworks_mlps.{index}": mlp for index, mlp in enumerate(layer.output_hypernetworks_mlps)}
    for name, head in (heads | {"iou_prediction_head": layer.iou_prediction_head}).items():
        yield from _in_order(f"mask_decoder.{name}", ["proj_in", "layers.0", "proj_out"], head)


def denoiser(model: Any) -> Links:
    yield from affine("pos_embed.proj", model.patch_embedding.patch_embedding)
    table = model.position_embedding.position_embeddings
    yield from single("pos_embed.pos_embed", table, Layout(shape=(1, *table.shape)))
    yield from affine("context_embedder", model.context_embedding)
    for name, pair in (("timestep", model.timestep_embedding.mlp), ("text", model.vector_embedding)):
        yield from _each(f"time_text_embed.{name}_embedder", {"linear_1": pair.dense1, "linear_2": pair.dense2})
    for index, joint in enumerate(model.joint_blocks):
        prefix = f"transformer_blocks.{index}"
        streams = (
            (joint.x_block, "", "to_{}", "to_out.0"),
            (joint.context_block, "_context", "add_{}_proj", "to_add_out"),
        )
        for block, end, into, out in streams:
            # Where there are only a shift and a scale, diffusers has the scale first.
            yield from affine(
                f"{prefix}.norm1{end}.linear", block.ada_layer_norm.dense, swapped=not block.use_projection
            )
            yield from affine(
                tuple(f"{prefix}.attn.{into.format(part)}" for part in ("q", "k", "v")), block.attention_qkv
            )
            if block.use_projection:
                yield from affine(f"{prefix}.attn.{out}", block.attention_proj)
                yield from _each(f"{prefix}.ff{end}.net", {"0.proj": block.mlp.dense1, "2": block.mlp.dense2})
    yield from affine("norm_out.linear", model.output_ada_layer_norm.dense, swapped=True)
    yield from affine("proj_out", model.output_dense)
