#pragma once

namespace rushlight {

// Whether the processor has half as many vector multipliers for integers as for floats, as AMD's have before Zen 3.
bool has_few_integer_multipliers();

}  // namespace rushlight
