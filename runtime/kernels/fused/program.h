#pragma once

#include <string_view>

#include "runtime/compute/vecmath/expression.h"
#include "runtime/core/result.h"

// An expression as a file spells it: "c=silu(a) d=mul(c,b)". See exir/backends/native/programs.py.
namespace rushlight::kernels {

inline bool is_program(std::string_view text) { return text.size() > 1 && text[1] == '='; }

// `operands` is at least 1.
Status parse_program(std::string_view text, int operands, compute::Expression& expression);

}  // namespace rushlight::kernels
