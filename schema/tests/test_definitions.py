"""C++ reads the .fbs files and Python the dataclasses: they must say the same."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from rushlight.schema import bundled_program, debug, dtypes, etdump, flat_tensor, metadata, program, xnnpack
from rushlight.schema.tests.support import declared_in_fbs, declared_in_python

MODULES = [bundled_program, debug, etdump, flat_tensor, metadata, program, xnnpack]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_dataclasses_match_the_fbs_file(module):
    declarations, identifier, root = declared_in_fbs(module)
    assert declared_in_python(module) == declarations
    assert identifier.encode() == module.IDENTIFIER
    assert root in declarations


def test_every_fbs_file_is_checked():
    files = Path(program.__file__).parent.glob("*.fbs")
    assert {file.stem for file in files} == {Path(module.__file__).stem for module in MODULES}


def test_every_scalar_type_has_a_name_and_numpys_size():
    assert set(dtypes.BY_NAME.values()) == set(program.ScalarType)
    known = {name: getattr(np, name, None) or getattr(ml_dtypes, name, None) for name in dtypes.BY_NAME}
    sizes = {dtypes.BY_NAME[name]: np.dtype(kind).itemsize for name, kind in known.items() if kind}
    assert len(sizes) >= 19
    assert sizes.items() <= dtypes.ELEMENT_SIZE.items()
