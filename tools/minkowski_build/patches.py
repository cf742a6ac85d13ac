"""Source patches for MinkowskiEngine 0.5.4 on current Python, torch and CUDA, as listed in the adjacent TOML files."""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from minkowski_build import BuildError


@dataclass(frozen=True)
class Patch:
    """A replacement of every occurrence of `old` with `new` in each of `files`."""

    reason: str
    files: list[str]
    old: str
    new: str

    def apply_to(self, source_root: Path) -> None:
        """Edit the files in place. Raise BuildError if one of them does not contain `old`."""
        for relative_path in self.files:
            path = source_root / relative_path
            text = path.read_text(encoding="utf-8") if path.is_file() else ""
            if self.old not in text:
                raise BuildError(f'The patch "{self.reason}" does not apply to {relative_path}.')
            path.write_text(text.replace(self.old, self.new), encoding="utf-8")


def load_patches(cuda: bool) -> list[Patch]:
    """Return the patches for a CPU or a CUDA build, in order of application."""
    file_names = ["patches.toml", "cuda_patches.toml"] if cuda else ["patches.toml"]
    documents = [tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8")) for name in file_names]
    return [Patch(**entry) for document in documents for entry in document["patch"]]


def hash_patches(patches: list[Patch]) -> str:
    """Return a 10-digit hash of the replacements, which does not depend on their `reason`."""
    replacements = [(patch.files, patch.old, patch.new) for patch in patches]
    return hashlib.sha256(repr(replacements).encode()).hexdigest()[:10]
