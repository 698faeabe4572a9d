"""Looks up in a program's debug record where its instructions and weights came from."""

from rushlight.schema.container import ProgramFile
from rushlight.schema.debug import DebugData, Origin


class Origins:
    """A file without the record has no origins."""

    def __init__(self, file: ProgramFile) -> None:
        record = file.read_debug() or DebugData()
        self._origins = dict(enumerate(record.origins))
        self._instructions = {method.name: method.instruction_origins for method in record.methods}
        self._weights = {(method.name, weight.value): weight for method in record.methods for weight in method.weights}
        self._keyed = {weight.key: weight for weight in record.keyed_weights}

    def of_instruction(self, method: str, index: int) -> Origin | None:
        origins = self._instructions.get(method, [])
        return self._origins.get(origins[index]) if 0 <= index < len(origins) else None

    def of_weight(self, method: str, value: int) -> Origin | None:
        weight = self._weights.get((method, value))
        return self._origins.get(weight.origin) if weight else None

    def of_key(self, key: str) -> tuple[str, Origin | None]:
        """The name and origin of a delegate's weight. The name is the key if the record has no better one."""
        weight = self._keyed.get(key)
        return (weight.name or key, self._origins.get(weight.origin)) if weight else (key, None)

    def weight_name(self, method: str, value: int) -> str | None:
        weight = self._weights.get((method, value))
        return weight.name if weight else None


def origin_fields(origin: Origin | None) -> dict[str, str | None]:
    """An origin as a report's record has it. The model itself is the module ""."""
    if origin is None:
        return dict.fromkeys(("module", "module_type", "source"))
    source = f"{origin.file}:{origin.line}" if origin.file else None
    return {"module": origin.module, "module_type": origin.module_type, "source": source}
