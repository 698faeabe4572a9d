"""Another checkout or commit of rushlight, to race against."""

import functools
import hashlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ..devkit.host import ROOT, DevError, install_once, output

_FIND_PACKAGE = "import rushlight; print(rushlight.__file__)"


@dataclass(frozen=True)
class Checkout:
    root: Path
    # The entry of sys.path that gives its `rushlight`.
    import_path: Path

    def use(self) -> None:
        """Makes this process import that rushlight, and not its own."""
        sys.path.insert(0, str(self.import_path))
        from rushlight.runtime import _native

        if not Path(_native.__file__).resolve().is_relative_to(self.root):
            raise DevError(f"expected the rushlight of {self.root}, but this process imports {_native.__file__}")


def build(folder_or_commit: str, cache: Path) -> Checkout:
    """With its own tools/dev, which knows where that version keeps things."""
    is_folder = Path(folder_or_commit, "tools/dev").exists()
    root = Path(folder_or_commit if is_folder else _unpack(folder_or_commit, cache)).resolve()
    print(f"building {root}", file=sys.stderr)
    package = Path(output(root / "tools/dev", "python", "-P", "-c", _FIND_PACKAGE, cwd=root).strip())
    if not is_folder:
        output(root / "tools/dev", "bazel", "shutdown", cwd=root)
    return Checkout(root, package.parents[1])


def _unpack(name: str, cache: Path) -> Path:
    try:
        commit = output("git", "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
    except DevError:
        raise DevError(f"expected a checkout of rushlight or a commit of this one, but got {name!r}") from None
    folder = cache / "commits" / commit

    def unpack() -> None:
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)

    return install_once(folder, commit, unpack)


@functools.cache
def source_digest(root: Path, *, of_results: bool) -> str:
    """Of all that can change a checkout's files, or also their results."""
    # The exporter reads the table of kernels, but a file means the same however its arithmetic is done.
    folders = "exir", "schema", "src", "text", "runtime" if of_results else "runtime/kernels"
    digest = hashlib.sha256()
    for path in sorted(path for folder in folders for path in (root / folder).rglob("*")):
        if path.suffix in (".py", ".cpp", ".h", ".fbs") and "tests" not in path.relative_to(root).parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()
