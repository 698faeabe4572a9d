"""Checks, bundles and packs the JavaScript package. Its tools are in the cache, so the checkout has no node_modules."""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from .host import CACHE, ROOT, Argument, DevError, install_once, output, run, say, write_if_changed
from .packages import conda_packages, debian_program, pinned_version
from .wasm import build_wasm, emscripten

PACKAGE = Path("runtime/bindings/js")
_BUNDLED = "@huggingface/jinja", "@huggingface/tokenizers"


def _npm_packages(name: str, versions: Mapping[str, str]) -> Path:
    """A private node_modules with these packages."""
    folder, manifest = CACHE / f"npm-{name}", json.dumps({"private": True, "dependencies": versions})

    def install() -> None:
        say(f"installing {', '.join(versions)} from npm into {folder}")
        write_if_changed(folder / "package.json", manifest.encode())
        run(debian_program("npm", "npm"), "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund")

    return install_once(folder, manifest, install) / "node_modules"


def npm_package(name: str) -> Path:
    """A node_modules with this one, at its pinned release."""
    return _npm_packages(name, {name: pinned_version(name)})


def _manifest() -> dict[str, object]:
    return dict(json.loads((ROOT / PACKAGE / "package.json").read_text()))


def tools() -> Path:
    versions = _manifest()["devDependencies"]
    assert isinstance(versions, dict)
    return _npm_packages("tools", versions)


def biome(*arguments: Argument) -> int:
    return subprocess.run([tools() / ".bin/biome", *arguments, "--error-on-warnings"], cwd=ROOT).returncode


@contextlib.contextmanager
def _sources() -> Iterator[Path]:
    """A copy of the package's sources, from which imports find the tools' node_modules."""
    with tempfile.TemporaryDirectory(dir=tools().parent) as folder:
        shutil.copytree(ROOT / PACKAGE / "src", Path(folder, "src"))
        shutil.copy(ROOT / PACKAGE / "tsconfig.json", folder)
        yield Path(folder)


def _declare_types(sources: Path) -> int:
    return subprocess.run([tools() / ".bin/tsc"], cwd=sources).returncode


def check_types() -> int:
    with _sources() as sources:
        return _declare_types(sources)


def _public_types(types: Path) -> set[Path]:
    """index.d.ts, and all that it imports."""
    found, waiting = set[Path](), [types / "index.d.ts"]
    while waiting:
        found.add(file := waiting.pop())
        waiting += {file.with_name(f"{name}.d.ts") for name in re.findall(r'"\./(\w+)\.js"', file.read_text())} - found
    return found


def _licenses() -> dict[str, Path]:
    """Of all that is compiled or bundled in."""
    libraries = emscripten() / "system/lib"
    prefixes = {name: conda_packages(name) for name in ("flatbuffers", "libhwy", "nlohmann_json")}
    return {
        **{name.replace("/", "-").lstrip("@"): tools() / name / "LICENSE" for name in _BUNDLED},
        **{
            f"{name}-{path.name}": path
            for name, prefix in prefixes.items()
            for path in (prefix / "licenses" / name).iterdir()
        },
        "emscripten": emscripten() / "LICENSE",
        "libcxx": libraries / "libcxx/LICENSE.TXT",
        "musl": libraries / "libc/musl/COPYRIGHT",
    }


def _without_links(page: str) -> str:
    """The rest of the manual is not in the package."""
    return re.sub(r"\[([^]]+)\]\((?!https:)[\w./#-]+\)", r"\1", re.sub(r"(?m)^!\[.*\n\n", "", page))


def lay_out(folder: Path) -> None:
    """Writes the package's files as they are installed."""
    dist = folder / "dist"
    for name, content in build_wasm().items():
        write_if_changed(dist / name, content)
    with _sources() as sources:
        if _declare_types(sources):
            raise DevError("the TypeScript has errors")
        for file in _public_types(sources / "types"):
            shutil.copy(file, dist)
        # Import maps don't reach a worker, so all that it needs is in its one file.
        options = "--bundle", "--format=esm", "--target=es2022", "--log-level=warning", f"--outdir={dist}"
        output(tools() / ".bin/esbuild", "index=src/index.ts", "worker=src/worker/main.ts", *options, cwd=sources)
    for name, path in _licenses().items():
        write_if_changed(folder / "licenses" / name, path.read_bytes())
    shutil.copy(ROOT / "LICENSE", folder)
    (folder / "README.md").write_text(_without_links((ROOT / "docs/web.md").read_text()))
    [version] = re.findall(r'^__version__ = "(.*)"', (ROOT / "src/rushlight/__init__.py").read_text(), re.MULTILINE)
    manifest = {"name": "rushlight", "version": version} | _manifest()
    del manifest["devDependencies"]
    (folder / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")


def package(destination: Path) -> list[Path]:
    with tempfile.TemporaryDirectory() as folder:
        lay_out(Path(folder))
        name = output("npm", "pack", "--silent", cwd=Path(folder)).strip()
        write_if_changed(destination / name, Path(folder, name).read_bytes())
    return [destination / name]
