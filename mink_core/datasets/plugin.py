"""A data set from the user's own package."""

from collections.abc import Sequence
from typing import Any, Literal

from mink_core.config.plugins import Plugin, is_plugin
from mink_core.datasets.dataset import Dataset
from mink_core.errors import InputError
from mink_core.scan import Scan, ScanPair


class PluginDatasetConfig(Plugin):
    """`plugin` names a function that takes the options and returns a `Dataset`."""

    kind: Literal["plugin"] = "plugin"
    exact_poses: bool = False
    """If true, as for simulated data, the poses are not checked against scan registration."""

    def open(self) -> Dataset:
        dataset = self.create(Dataset)
        self._validate_samples(dataset.scans, "scans", Scan)
        self._validate_samples(dataset.pairs, "pairs", ScanPair)
        return dataset

    def _validate_samples(self, samples: Any, name: str, sample_type: type) -> None:
        if not isinstance(samples, Sequence):
            actual = f"have the type {type(samples).__name__}"
        elif samples and not isinstance(first_sample := samples[0], sample_type):
            actual = f"have items of type {type(first_sample).__name__}"
        else:
            return
        raise InputError(
            f"The {name} of the plug-in {self.plugin} {actual}, but must be a sequence of {sample_type.__name__}, "
            "such as a list or a LazySequence."
        )


def add_plugin_kind(section: Any) -> Any:
    """Return an unvalidated data set section with `kind: plugin`, if it names a plug-in and has no `kind`."""
    return {"kind": "plugin"} | section if isinstance(section, dict) and is_plugin(section) else section
