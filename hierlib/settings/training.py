"""Settings of `train`, `calibrate` and `compare`, and of `taxonomy`, which validates their taxonomy file."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from hierlib.settings.base import (
    CorrespondenceSettings,
    FileSettings,
    LabelledSettings,
    ModelReference,
    OneOrMany,
    Settings,
    SuspectsFile,
    TaxonomyFileSettings,
    format_flag,
)
from hierlib.settings.model_types import MODELS, ModelType
from hierlib.settings.scoring import InputName, InputSettings

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "ibm-granite/granite-embedding-107m-multilingual"
# The settings besides --taxonomy and --data that name an input of training.
TRAINING_INPUT_FIELDS = ("rules", "index", "calibration_data", "unlabelled", "correspondence", "penalty_matrix")

ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)]
TaxonomyFile = Annotated[Path, Field(description="The taxonomy: columns code, parent, title and, optionally, notes.")]
IdColumn = Annotated[
    str | None,
    Field(description="Column that identifies the unit, such as a firm, so that its repeated rows count once."),
]
OptionalTaxonomyFile = Annotated[
    Path | None,
    Field(
        description="The taxonomy: columns code, parent, title and, optionally, notes. "
        'Required, unless --code-column "A>B>C" defines the tree.'
    ),
]


class ModelSettings(FileSettings):
    """The hyperparameters that a model's training function reads."""

    seed: int = Field(default=0, ge=0, lt=2**31, description="The same data, settings and seed give the same model.")
    encoder: str | None = Field(
        default=None,
        description="Sentence encoder, as a hub name or a directory. `fast` uses one only if it is set; "
        f"`distilled`, `accurate`, `ann` and `kmeans` default to {DEFAULT_ENCODER}. "
        f"For texts that are not English, `distilled` and `accurate` default to {MULTILINGUAL_ENCODER}.",
    )
    epochs: int | None = Field(
        default=None, ge=1, le=1000, description="Maximum number of epochs. Default: chosen from the row count."
    )
    width: int = Field(default=128, ge=8, le=1024, description="Dimension of the n-gram embeddings.")
    student_layers: int = Field(
        default=0, ge=0, le=3, description="`distilled`: transformer layers of the student, or 0 for n-grams alone."
    )
    tokens: int = Field(
        default=32, ge=1, le=512, description="Text networks: maximum words per text in the transformer block."
    )
    embedding: int = Field(default=64, ge=8, le=1024, description="Text networks: dimension of the token embedding.")
    heads: int = Field(default=4, ge=1, le=32, description="Text networks: number of attention heads.")
    hidden: int = Field(
        default=450, ge=8, le=4096, description="Text networks: units in the hidden layer that joins both inputs."
    )
    penalty_matrix: Path | None = Field(
        default=None,
        description="`hier-loss`: table with a row for each true `code` and a column for each predicted one.",
    )
    penalty_weight: float = Field(
        default=0.7, ge=0, le=1000, description="`hier-loss`: weight of the expected penalty."
    )
    entropy_weight: float = Field(default=0.3, ge=0, le=1000, description="`hier-loss`: weight of the cross-entropy.")


class FitSettings(InputSettings, LabelledSettings, TaxonomyFileSettings, ModelSettings):
    """The settings for training and calibrating a coder of any model type."""

    precision: float = Field(default=0.95, ge=0.5, lt=1, description="Target precision of the `auto` rows.")


class CoderSettings(CorrespondenceSettings, FitSettings):
    """The keyword arguments of `hierlib.train`."""

    model: ModelType = Field(default="fast", description="The model type.")
    holdout: float = Field(
        default=0, ge=0, lt=1, description="Share of texts that no version is trained on, reserved for `promote`."
    )
    index: OneOrMany[Path] = Field(
        default=[], description="Coding index: a table of text and code whose exact matches override the model."
    )
    calibration_data: InputName | None = Field(
        default=None, description="A labelled random sample of production texts, which alone sets the thresholds."
    )
    id_column: IdColumn = None
    rules: Path | None = Field(
        default=None,
        description="Table of `match` (whole or pattern), `text` and `result` (a code, review or uncodable).",
    )
    uncodable_code: OneOrMany[str] = Field(
        default=[], description="A label that marks a text as uncodable; repeatable."
    )
    review_code: OneOrMany[str] = Field(default=[], description="A code or branch that is never `auto`; repeatable.")
    inherit: bool = Field(
        default=True,
        description="Take the settings that are not passed from NAME's champion (the default), or from the defaults.",
    )
    suspects: SuspectsFile = None
    unlabelled: OneOrMany[InputName] = Field(
        default=[], description="Unlabelled texts on which `accurate` teaches `distilled` or `fast`; repeatable."
    )

    @model_validator(mode="after")
    def _validate_distillation_model(self) -> Self:
        if self.unlabelled and self.model not in ("fast", "distilled"):
            raise ValueError(
                f"--unlabelled trains a fast or distilled model. Remove either it or --model {self.model}."
            )
        return self

    def list_inputs_by_field(self) -> dict[str, list[str]]:
        """List the names of the inputs that each of TRAINING_INPUT_FIELDS has, except those without effect."""
        parameters = self.to_parameters()
        values = {field: parameters.get(field) or [] for field in TRAINING_INPUT_FIELDS}
        return {field: value if isinstance(value, list) else [value] for field, value in values.items()}

    def list_unused_fields(self) -> list[str]:
        """List the fields that only other model types read."""
        optional_fields = dict.fromkeys(name for entry in MODELS.values() for name in entry.settings)
        return [name for name in optional_fields if name not in MODELS[self.model].settings]

    @property
    def unused_flags(self) -> list[str]:
        """List the flags that were set, but that only other model types read."""
        return [format_flag(name) for name in self.list_unused_fields() if name in self.model_fields_set]


class NameSettings(Settings):
    name: ModelName = Field(
        description="Name to register the model under: letters, digits, `_`, `.` and `-`. "
        "In Unity Catalog, write CATALOG.SCHEMA.MODEL."
    )


class TrainSettings(CoderSettings, NameSettings):
    taxonomy: OptionalTaxonomyFile = None
    data: OneOrMany[InputName] = Field(
        default=[],
        description="Labelled training rows: a file, or any input that `score` accepts; repeatable. "
        "Default: the taxonomy's titles and notes alone.",
    )


class CalibrateSettings(InputSettings, LabelledSettings):
    model: ModelReference
    data: OneOrMany[InputName] = Field(
        default=[],
        description="A labelled random sample of production texts. Default: the rows that calibrated the model.",
    )
    precision: float | None = Field(
        default=None, ge=0.5, lt=1, description="Target precision of the `auto` rows. Default: the model's."
    )
    id_column: IdColumn = None
    review_code: OneOrMany[str] = Field(
        default=[], description="A code or branch that is never `auto`, besides the model's; repeatable."
    )

    @model_validator(mode="after")
    def _require_change(self) -> Self:
        """Require a flag that changes the calibration, and reject --id-column without --data."""
        if not self.data and self.precision is None and not self.review_code:
            raise ValueError(
                "Pass --precision, --data or --review-code. Otherwise the new version would equal the old."
            )
        if self.id_column and not self.data:
            raise ValueError(f"--id-column {self.id_column} names a column of --data. Pass --data, or omit it.")
        return self


class CompareSettings(FitSettings):
    taxonomy: OptionalTaxonomyFile = None
    data: OneOrMany[InputName] = Field(min_length=1, description="Labelled training rows; repeatable.")
    test: InputName = Field(description="Labelled test rows.")
    model: OneOrMany[ModelType] = Field(
        default=[], description="Model type; repeatable. Default: the six reference models."
    )


class TaxonomySettings(TaxonomyFileSettings):
    file: TaxonomyFile
