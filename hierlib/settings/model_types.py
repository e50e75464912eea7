"""The table of model types. To add one, write its module under `hierlib.models` and add an entry to `MODELS`.

Entries name their code instead of importing it, so that `hierlib --help` is fast and scoring loads no training code.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple


class ModelEntry(NamedTuple):
    """One model type. Its code is named as `module:name`, relative to `hierlib.models`."""

    scoring_class: str
    training_function: str  # It takes `TrainingExamples` and `ModelSettings`, and returns a `TrainingResult`.
    settings: tuple[str, ...] = ()  # The optional settings that it reads; `train` warns about the others.
    reads_side_columns: bool = True
    is_reference: bool = False  # `compare` runs the reference models by default.


def _build_text_network_entry(scoring_class: str, training_function: str, *extra_settings: str) -> ModelEntry:
    """Build a reference text network's entry from its class and function names and its `extra_settings`."""
    return ModelEntry(
        f"reference.text_models:{scoring_class}",
        f"reference.text_training:{training_function}",
        ("width", "tokens", "embedding", "heads", "hidden", *extra_settings),
        is_reference=True,
    )


def _build_frozen_encoder_entry(scoring_class: str, training_function: str) -> ModelEntry:
    """Build the entry of a reference model on a frozen pretrained encoder, from its class and function names."""
    return ModelEntry(
        f"reference.encoder_models:{scoring_class}",
        f"reference.encoder_training:{training_function}",
        ("encoder",),
        reads_side_columns=False,
        is_reference=True,
    )


MODELS = {
    "fast": ModelEntry("fast.model:FastModel", "fast.training:train_fast", ("encoder", "width")),
    "distilled": ModelEntry(
        "distillation.model:DistilledModel",
        "distillation.training:train_distilled",
        ("encoder", "width", "student_layers"),
    ),
    "accurate": ModelEntry("accurate.model:AccurateModel", "accurate.training:train_accurate", ("encoder", "width")),
    "flat": _build_text_network_entry("Flat", "train_flat"),
    "stacked": _build_text_network_entry("Stacked", "train_stacked"),
    "multi-output": _build_text_network_entry("MultiOutput", "train_multi_output"),
    "hier-loss": _build_text_network_entry(
        "HierLoss", "train_hier_loss", "penalty_matrix", "penalty_weight", "entropy_weight"
    ),
    "kmeans": _build_frozen_encoder_entry("Kmeans", "train_kmeans"),
    "ann": _build_frozen_encoder_entry("Ann", "train_ann"),
}
REFERENCE_MODELS = [model_type for model_type, entry in MODELS.items() if entry.is_reference]

_OPTIONAL_SETTINGS = {name for entry in MODELS.values() for name in entry.settings}
_PRODUCTION_SETTINGS = {name for entry in MODELS.values() if not entry.is_reference for name in entry.settings}
REFERENCE_ONLY_SETTINGS = _OPTIONAL_SETTINGS - _PRODUCTION_SETTINGS  # --help lists these in a separate section.

if TYPE_CHECKING:  # A type checker cannot read a computed `Literal`.
    ModelType = str
else:
    ModelType = Literal[*MODELS]
