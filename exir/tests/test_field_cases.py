import pytest

import rushlight
from rushlight.exir.tests.field_cases import CASES
from rushlight.exir.tests.matching import BACKENDS, matches_eager

BEYOND_EXECUTORCH = {"power_spectrum": "aten::abs: its kernel does not take complex64"}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_field_case(name, backend):
    case = CASES[name]()
    if backend == "portable" and name in BEYOND_EXECUTORCH:
        with pytest.raises(rushlight.ExportError, match=BEYOND_EXECUTORCH[name]):
            rushlight.export(case.model, case.example, backend=backend)
    else:
        matches_eager(case.model, case.example, *case.runs, dynamic_shapes=case.dynamic_shapes, backend=backend)
