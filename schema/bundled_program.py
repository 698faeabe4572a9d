"""The tables of bundled_program.fbs, which explains them."""

from dataclasses import field
from typing import Annotated

from rushlight.schema.fields import I32, U8, U32, Align, Blob, FlatTable
from rushlight.schema.program import Bool, Double, Int, ScalarType

IDENTIFIER = b"BP08"
VERSION = 2


class Tensor(FlatTable):
    scalar_type: ScalarType = ScalarType.BYTE
    sizes: list[I32] = field(default_factory=list)
    data: Annotated[Blob, Align(16)] = b""
    dim_order: list[U8] = field(default_factory=list)


ValueUnion = Tensor | Int | Bool | Double


class Value(FlatTable):
    val: ValueUnion | None = None


class BundledMethodTestCase(FlatTable):
    inputs: list[Value] = field(default_factory=list)
    expected_outputs: list[Value] = field(default_factory=list)


class BundledMethodTestSuite(FlatTable):
    method_name: str = ""
    test_cases: list[BundledMethodTestCase] = field(default_factory=list)


class BundledProgram(FlatTable):
    version: U32 = 0
    method_test_suites: list[BundledMethodTestSuite] = field(default_factory=list)
    program: Annotated[Blob, Align(32)] = b""
