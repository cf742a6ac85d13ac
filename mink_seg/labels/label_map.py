"""Label maps, which assign the label IDs of each data set's numbering to classes."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from mink_core.config.base import Settings
from mink_core.config.loading import build_config
from mink_core.config.tree import read_config_tree
from mink_core.errors import InputError

IGNORED = -1
"""The class index of points that are excluded from losses and scores."""
FOREGROUND_NUMBERING = "foreground"
"""The numbering of `Scan.foreground`, and the name of the shipped map of its two classes."""
_SHIPPED_MAPS_DIRECTORY = Path(__file__).parent / "maps"
_ID_COUNT = 1 << 16
"""A .label file has 16 bits for the ID."""
_UNMAPPED = -2

IdsByNumbering = dict[str, tuple[Annotated[int, Field(ge=0, lt=_ID_COUNT)], ...]]
"""Label IDs by the name of their numbering."""


class LabelMap(Settings):
    output: str
    """The numbering of predictions. A class is written as its first ID."""
    classes: dict[str, IdsByNumbering] = Field(min_length=2, max_length=256)
    ignored: IdsByNumbering = Field(default_factory=dict)
    foreground: tuple[str, ...] = ()
    """The classes of objects that can move. With them, a network also has a foreground head."""
    ignored_background: IdsByNumbering = Field(default_factory=dict)
    """The IDs of `ignored` that are known not to be foreground. Training accepts any background class for them."""

    @model_validator(mode="after")
    def _validate_ids(self) -> Self:
        if classes_without_output := [name for name, ids in self.classes.items() if not ids.get(self.output)]:
            raise ValueError(
                f"the class {classes_without_output[0]} has no {self.output} id, but `output` requires one"
            )
        entries = [*self.classes.values(), self.ignored]
        id_counts = Counter(
            (numbering, label_id) for entry in entries for numbering, ids in entry.items() for label_id in ids
        )
        if repeated := [key for key, count in id_counts.items() if count > 1]:
            raise ValueError(f"the {repeated[0][0]} id {repeated[0][1]} is listed twice")
        if unknown_names := [name for name in self.foreground if name not in self.classes]:
            raise ValueError(f"foreground lists {unknown_names[0]}, which is not one of `classes`")
        if set(self.foreground) == set(self.classes):
            raise ValueError("foreground lists every class, but at least one must be background")
        for numbering, ids in self.ignored_background.items():
            if missing_ids := sorted(set(ids) - set(self.ignored.get(numbering, ()))):
                raise ValueError(
                    f"ignored_background lists the {numbering} id {missing_ids[0]}, but `ignored` does not"
                )
        return self

    @classmethod
    def load(cls, name_or_path: str | Path) -> Self:
        """Load a shipped label map by name, or a YAML file."""
        shipped = {path.stem: path for path in sorted(_SHIPPED_MAPS_DIRECTORY.glob("*.yaml"))}
        path = shipped.get(str(name_or_path), Path(name_or_path).expanduser())
        if not path.is_file():
            raise InputError(f"The label map {path} is neither a file nor one of {', '.join(shipped)}.")
        return build_config(cls, read_config_tree(path), str(path))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.classes)

    @property
    def foreground_flags(self) -> tuple[bool, ...]:
        """For each class, whether it is foreground."""
        return tuple(name in self.foreground for name in self.classes)

    @property
    def is_binary(self) -> bool:
        """Whether the classes are only background and foreground, in that order."""
        return self.output == FOREGROUND_NUMBERING and self.foreground_flags == (False, True)

    @property
    def numberings(self) -> list[str]:
        return sorted({numbering for ids in self.classes.values() for numbering in ids})

    def list_ids(self, numbering: str) -> list[int]:
        """Return every ID of `numbering` that is assigned to a class or ignored."""
        return [label_id for entry in (*self.classes.values(), self.ignored) for label_id in entry.get(numbering, ())]

    def map_ids_to_classes(
        self, ids: np.ndarray, numbering: str | None = None, origin: str = "The labels",
        overrides: Mapping[int, int] | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Return the (N,) index into `names`, or IGNORED, of each of the (N,) `ids`.

        `numbering` defaults to `output`. `origin` is the subject of the error message for an unmapped ID.
        `overrides` maps further IDs to their results.
        """
        numbering = self._resolve_numbering(numbering)
        table = np.full(_ID_COUNT + 1, _UNMAPPED, np.int16)
        table[list(self.ignored.get(numbering, ()))] = IGNORED
        for index, entry in enumerate(self.classes.values()):
            table[list(entry.get(numbering, ()))] = index
        for label_id, index in (overrides or {}).items():
            table[label_id] = index
        classes = table[np.clip(ids.astype(np.int64), -1, _ID_COUNT)]
        if len(unmapped_ids := ids[classes == _UNMAPPED]):
            raise InputError(
                f"{origin} hold the {numbering} id {unmapped_ids[0]}, which the label map lacks. "
                "If they use another numbering, set the data set's `kind` or `numbering`; "
                "otherwise list the id under a class or under `ignored`."
            )
        return classes

    def map_classes_to_ids(self, classes: np.ndarray, numbering: str | None = None) -> np.ndarray:
        """Return the (N,) int32 first ID in `numbering` of each of the (N,) class indices.

        IGNORED, and classes without an ID in `numbering`, map to its first ignored ID, or to 0 if it has none.
        """
        numbering = self._resolve_numbering(numbering)
        ignored_ids = self.ignored.get(numbering) or (0,)
        first_ids = [(entry.get(numbering) or ignored_ids)[0] for entry in self.classes.values()]
        return np.array([*first_ids, ignored_ids[0]], np.int32)[classes]

    def build_translation(self, other: "LabelMap") -> np.ndarray:
        """Return a (C + 1,) lookup table from this map's class indices to those of `other`. Index -1 is IGNORED."""
        source_classes = np.append(np.arange(len(self.classes)), IGNORED)
        if self.names == other.names:
            return source_classes
        common_numberings = [
            numbering for numbering in (self.output, *self.numberings) if numbering in other.numberings
        ]
        if not common_numberings:
            raise InputError(
                f"The weights' classes have {', '.join(self.numberings)} ids, "
                f"which cannot be converted to {', '.join(other.numberings)} ids."
            )
        target_classes = other.map_ids_to_classes(
            self.map_classes_to_ids(source_classes[:-1], common_numberings[0]),
            common_numberings[0],
            "The weights' classes",
        )
        return np.append(target_classes, IGNORED)

    def _resolve_numbering(self, numbering: str | None) -> str:
        if numbering is not None and numbering not in self.numberings:
            raise InputError(
                f"The label map has no {numbering} ids, only {', '.join(self.numberings)} ids; "
                "set `classes` to a label map that has them, or set `numbering`."
            )
        return numbering or self.output
