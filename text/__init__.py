"""Language models. `export` needs torch and transformers; generating needs neither."""

from typing import TYPE_CHECKING

from rushlight.errors import ExportError
from rushlight.text.generation import CacheUsage, LanguageModel, load
from rushlight.text.streaming import Generation, Logprob

__all__ = ["CacheUsage", "Generation", "LanguageModel", "Logprob", "load"]

if TYPE_CHECKING:
    from rushlight.text.exporting import export as export
else:

    def __getattr__(name: str) -> object:
        if name != "export":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rushlight.text.requirements import what_export_lacks

        if lack := what_export_lacks():

            def refuse(*args: object, **kwargs: object) -> None:
                raise ExportError(lack)

            return refuse
        from rushlight.text.exporting import export

        return export
