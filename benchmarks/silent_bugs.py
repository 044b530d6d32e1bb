"""Re-enacts silent training bugs from public reports in unedited scripts, and shows what the check says of each."""

from dataclasses import dataclass

from common import options
from pairs import TWO_RANKS, Group, Variant, checked, line, refuse_unknown


@dataclass
class Bug(Variant):
    #: The report's address, after https://github.com/.
    report: str
    #: The right answers. They follow from the bug's nature, and not from what the check says.
    causes: list
    #: The first step whose update differs.
    step: int


#: A loss that is divided by the wrong number scales its gradient alike.
WRONG_DIVISOR = ["loss", "gradient-scale"]

IN_CLASSIFIER = [
    Bug("no-set-epoch", "pytorch/pytorch/issues/31771", ["batches"], 21),
    Bug("augmented-in-place", "facebookresearch/pycls/pull/21", ["batches"], 21),
    Bug("same-augmentation-each-epoch", "pytorch/pytorch/issues/41329", ["batches", "randomness"], 21),
    Bug("left-in-eval-mode", "pytorch/tutorials/issues/1624", ["mode"], 21),
    Bug("decay-an-epoch-early", "huggingface/pytorch-image-models/pull/2753", ["learning-rate"], 61),
    Bug("schedule-remade", "nianticlabs/manydepth/issues/46", ["learning-rate"], 81),
    # The gradient first passes the limit at this step, with the seed that the script sets.
    Bug("clipped-after-the-step", "jongwook/onsets-and-frames/issues/24", ["gradient-scale"], 23),
    Bug("clipped-while-scaled", "Lightning-AI/pytorch-lightning/issues/9599", ["gradient-scale"], 1),
    Bug("reentrant-checkpoint", "huggingface/transformers/issues/26221", ["frozen"], 1),
]
IN_TRANSFORMER = [
    Bug("short-window-underscaled", "huggingface/transformers/pull/39659", WRONG_DIVISOR, 16),
    Bug("first-token-counted", "huggingface/transformers/pull/46204", WRONG_DIVISOR, 1),
    Bug("short-window-dropped", "NVIDIA-NeMo/Automodel/pull/2257", ["steps", "batches"], 16),
    Bug("mean-of-means", "huggingface/transformers/issues/24725", ["loss"], 1),
    Bug("zeroed-each-batch", "pytorch/torchtitan/pull/3575", ["gradient"], 1),
    Bug("labels-shifted-twice", "huggingface/transformers/pull/37830", ["loss"], 1),
    Bug("norms-decayed", "deepspeedai/DeepSpeedExamples/pull/755", ["weight-decay"], 1),
]
IN_RANKS = [
    Bug("wrapper-bypassed", "jingyaogong/minimind/issues/853", ["gradient"], 1),
    Bug("moved-and-moved-back", "pytorch/pytorch/issues/104336", ["gradient"], 41),
]
IN_KERAS = [
    Bug("never-reshuffled", "tensorflow/tensorflow/issues/35911", ["batches"], 21),
    Bug("training-flag-lost", "keras-team/keras-hub/issues/1500", ["mode", "dropout"], 1),
]
IN_JAX = [
    # Adam's count only sets its bias correction, which is a factor on the whole step.
    Bug("adam-count-reset", "genn-team/ml_genn/pull/78", ["optimiser", "learning-rate"], 21),
    Bug("same-dropout-key", "jax-ml/jax/issues/170", ["randomness"], 2),
]

#: The bugs that the check was tuned on.
TUNED_ON = [
    Group("classifier", "bugs_classifier.py", "torch", IN_CLASSIFIER),
    Group("transformer", "bugs_transformer.py", "torch", IN_TRANSFORMER),
    Group("ranks", "bugs_ranks.py", "torch", IN_RANKS, launcher=TWO_RANKS),
    Group("keras", "bugs_keras.py", "keras-jax", IN_KERAS),
    Group("jax", "bugs_jax.py", "jax", IN_JAX),
]

HELD_OUT_IN_CONVNET = [
    Bug("frozen-again-on-resume", "allenai/rslearn/pull/199", ["frozen"], 65),
    Bug("mosaic-back-on-resume", "ultralytics/ultralytics/pull/25762", ["batches", "randomness"], 65),
    # No cause names weights that are overwritten between steps. Going on from their average is another update rule.
    Bug("average-left-in-model", "aqlaboratory/openfold/pull/90", ["optimiser"], 17),
    Bug("softmax-twice", "Lightning-Universe/lightning-bolts/issues/654", ["loss"], 1),
    # The gradient first passes the limit at this step, when the backbone is unfrozen.
    Bug("clipped-a-spent-generator", "pytorch/torchtitan/pull/1258", ["gradient-scale"], 17),
]
HELD_OUT_IN_WORDS = [
    Bug("moments-lost-on-resume", "KempnerInstitute/KempnerForge/pull/115", ["optimiser"], 46),
    Bug("no-master-weights", "vllm-project/speculators/pull/765", ["precision"], 1),
    Bug("window-counted-by-epoch", "huggingface/transformers/pull/22098", ["batch-size"], 13),
    Bug("schedule-stepped-each-batch", "starVLA/starVLA/pull/210", ["learning-rate"], 1),
]
HELD_OUT_IN_JAX = [
    Bug("decayed-while-scaled", "chainer/chainer/issues/7335", ["weight-decay"], 1),
    Bug("mask-passes-gradients", "google-deepmind/optax/issues/159", ["frozen"], 1),
]

#: Groups of bugs that were written after the check's design was fixed. Their rate is given apart.
HELD_OUT = [
    Group("held-out-convnet", "held_out_convnet.py", "torch", HELD_OUT_IN_CONVNET),
    Group("held-out-words", "held_out_words.py", "torch", HELD_OUT_IN_WORDS),
    Group("held-out-jax", "held_out_jax.py", "jax", HELD_OUT_IN_JAX),
]


def is_right(bug, check):
    return check["status"] == "different" and check["cause"] in bug.causes


def totals(found):
    caught = [(bug, check) for bug, check in found if check["status"] == "different"]
    right_cause = sum(is_right(bug, check) for bug, check in caught)
    right_step = sum(check["step"] == bug.step for bug, check in caught)
    late = sum(bug.step > 2 for bug, _ in found)
    return (
        f"{len(found)} bugs, of which {late} start after step 2: "
        f"{len(caught)} caught ({len(caught) / len(found):.0%}), "
        f"{right_cause} with the right cause ({right_cause / len(found):.0%}), {right_step} at the very step"
    )


if __name__ == "__main__":
    chosen = options(__doc__, only=[], seed=42)
    refuse_unknown(TUNED_ON + HELD_OUT, chosen.only)
    for title, groups in (("Tuned on", TUNED_ON), ("Held out", HELD_OUT)):
        found = []
        for name, bug, check in checked(groups, chosen.only, chosen.seed):
            found.append((bug, check))
            print(line("right" if is_right(bug, check) else "WRONG", name, check))
            if not is_right(bug, check) or check["step"] != bug.step:
                print(f"       it is {' or '.join(bug.causes)}, from step {bug.step}: https://github.com/{bug.report}")
        if found:
            print(f"{title}: {totals(found)}")
