"""Every entry matches, but for a few that export must refuse. PART=I/N chooses every Nth entry, from the Ith."""

import collections
import os

import pytest
import torch

from rushlight.exir.tests.conformance.opinfo import Verdict, entries, judge

PART, PARTS = map(int, os.environ.get("PART", "1/1").split("/"))
NAMES = sorted(entries())[PART - 1 :: PARTS]

REFUSED = {
    "as_strided.partial_views": "reads memory outside its input",
    "chalf": "complex32",
    "hash_tensor": "no kernel",
    "nn.functional.linear_cross_entropy.chunked": "an operator from outside ATen",
    "repeat_interleave": "repeats from a tensor give the result no bound",
    "sparse.mm.reduce": "sparse",
    "sparse.sampled_addmm": "sparse",
    "to_sparse": "sparse",
    **dict.fromkeys(["svd", "linalg.svd", "linalg.eigh"], "the signs of their vectors are free"),
    **dict.fromkeys(["linalg.eig", "linalg.eigvals"], "matrices that are not symmetric"),
    **dict.fromkeys(["geqrf", "ormqr", "linalg.householder_product"], "LAPACK's packed reflectors"),
    **dict.fromkeys(["linalg.ldl_factor", "linalg.ldl_factor_ex", "linalg.ldl_solve"], "LAPACK's packed LDL"),
}
if torch.__version__ >= "2.16":
    REFUSED |= {
        "nn.functional.grid_sample": "its samples now include bicubic sampling of volumes",
        "nn.functional.interpolate.inter-area": "a new mode",
        "nn.functional.linear_cross_entropy.chunked_none": "an operator from outside ATen",
        "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu": "torch traces its second result with other sizes",
    }


@pytest.mark.parametrize("name", NAMES)
def test_entry(name):
    outcome = judge(name)
    allowed = [Verdict.REFUSED if name in REFUSED else Verdict.MATCHES, Verdict.NOT_COUNTED]
    assert outcome.verdict in allowed, outcome.detail


def test_nine_in_ten_match():
    verdicts = collections.Counter(judge(name).verdict for name in NAMES)
    assert verdicts[Verdict.NOT_COUNTED] <= 0.2 * len(NAMES)
    assert verdicts[Verdict.MATCHES] >= 0.9 * (len(NAMES) - verdicts[Verdict.NOT_COUNTED])
