#pragma once

#include <array>
#include <string_view>

#include "runtime/core/kernel.h"

// Selective build. If RUSHLIGHT_OPERATOR_LIST names a file of string literals, each followed by a comma, the tables
// hold those operators only. Nothing then refers to the other kernels, so the linker drops them.
namespace rushlight::kernels {

// Whether this build includes the operator, or the backend, of that name.
constexpr bool is_selected([[maybe_unused]] std::string_view name) {
#ifdef RUSHLIGHT_OPERATOR_LIST
  constexpr std::string_view kListed[] = {
#include RUSHLIGHT_OPERATOR_LIST
      ""};
  for (const std::string_view listed : kListed) {
    if (listed == name) return true;
  }
  return false;
#else
  return true;
#endif
}

namespace selection_internal {

constexpr bool is_wanted(const Operator& row) { return is_selected(row.name); }

constexpr size_t count_wanted(Span<const Operator> rows) {
  size_t count = 0;
  for (const Operator& row : rows) count += is_wanted(row) ? 1 : 0;
  return count;
}

constexpr const Operator& nth_wanted(Span<const Operator> rows, size_t n) {
  const Operator* row = rows.begin();
  while (!is_wanted(*row) || n-- > 0) ++row;
  return *row;
}

template <const auto& kRows, size_t... kIndex>
constexpr std::array<Operator, sizeof...(kIndex)> copy_wanted(std::index_sequence<kIndex...> /*indices*/) {
  return {nth_wanted(kRows, kIndex)...};
}

template <const auto& kRows>
inline constexpr auto kWanted = copy_wanted<kRows>(std::make_index_sequence<count_wanted(kRows)>());

}  // namespace selection_internal

// The rows of a constexpr array that this build includes.
template <const auto& kRows>
constexpr Span<const Operator> selected() {
  return selection_internal::kWanted<kRows>;
}

}  // namespace rushlight::kernels
