#include "runtime/bindings/c/custom_kernels.h"

#include <algorithm>

#include "runtime/bindings/c/values.h"
#include "runtime/kernels/registry.h"

namespace rushlight::c {
namespace {

constexpr size_t kMaxArguments = 32;

// What a row's `context` points to.
struct Custom {
  const Operator* row = nullptr;
  const rushlight_kernel* kernel = nullptr;
};

const Custom& custom_of(const Call& call) { return *static_cast<const Custom*>(call.state); }

bool is_output(const Call& call, size_t i) { return parameter_letter(*custom_of(call).row, i) == 'O' && call.has(i); }

// The scratch memory that stands in for a tensor which is not in row-major order.
uint64_t room_for(const Value& value) {
  return value.is_tensor() ? (value.tensor().nbytes() / Allocator::kAlignment + 1) * Allocator::kAlignment : 0;
}

// The arguments as a kernel sees them.
struct Arguments {
  Status read(const Call& call) {
    for (size_t i = 0; i < call.size(); ++i) {
      if (call[i].kind() == Value::Kind::IntList) {
        lists[i] = call.dims(i);
        values[i] = {RUSHLIGHT_TENSOR, RUSHLIGHT_INT64, 1, {lists[i].size()}, lists[i].begin(), nullptr, 0, 0};
        continue;
      }
      RL_ASSIGN(values[i], to_c(call[i]));
      values[i].strides = nullptr;
    }
    return {};
  }

  Status pass_to(rushlight_kernel_step step, void* user) {
    const char* complaint = step(values, user);
    RL_REQUIRE(complaint == nullptr, InvalidArgument, "{}", complaint);
    return {};
  }

  rushlight_value values[kMaxArguments];
  Dims lists[kMaxArguments];
};

Status infer(Call& call) {
  Arguments args;
  RL_TRY(args.read(call));
  for (size_t i = 0; i < call.size(); ++i) {
    if (call[i].is_tensor()) args.values[i].data = nullptr;
  }
  const rushlight_kernel& kernel = *custom_of(call).kernel;
  RL_TRY(args.pass_to(kernel.infer, kernel.user));
  for (size_t i = 0; i < call.size(); ++i) {
    if (!is_output(call, i)) continue;
    Tensor wanted;
    RL_TRY(from_c(args.values[i], wanted));
    RL_TRY(call.tensor(i).resize(wanted.dtype(), wanted.sizes()));
  }
  return {};
}

Status prepare(Call& call, Preparation& preparation) {
  Scratch need;
  for (const Value* value : call.args()) need.shared += room_for(*value);
  preparation.reserve(need);
  return {};
}

Status run(Call& call) {
  Arguments args;
  RL_TRY(args.read(call));
  const auto is_staged = [&](size_t i) { return call[i].is_tensor() && !call.tensor(i).is_contiguous(); };
  const auto stage = [&](size_t i) {
    return Tensor::contiguous(call.tensor(i).dtype(), call.tensor(i).sizes(), args.values[i].data);
  };
  uint64_t used = 0;
  for (size_t i = 0; i < call.size(); ++i) {
    if (!is_staged(i)) continue;
    RL_ASSIGN(const Workspace* workspace, call.workspace({used + room_for(call[i]), 0}));
    args.values[i].data = workspace->shared + used;
    used += room_for(call[i]);
    if (!is_output(call, i)) copy_elements(stage(i), call.tensor(i));
  }
  const rushlight_kernel& kernel = *custom_of(call).kernel;
  RL_TRY(args.pass_to(kernel.run, kernel.user));
  for (size_t i = 0; i < call.size(); ++i) {
    if (is_staged(i) && is_output(call, i)) copy_elements(call.tensor(i), stage(i));
  }
  return {};
}

Status check_kernel(const rushlight_kernel& kernel) {
  RL_NOT_NULL(kernel.name);
  RL_NOT_NULL(kernel.signature);
  RL_NOT_NULL(kernel.infer);
  RL_NOT_NULL(kernel.run);
  const std::string_view letters = kernel.signature;
  RL_REQUIRE(letters.find_first_not_of("TnsDO?") == std::string_view::npos && letters.find('?') != 0 &&
                 letters.find("??") == std::string_view::npos &&
                 letters.size() - std::count(letters.begin(), letters.end(), '?') <= kMaxArguments,
             InvalidArgument, "expected a signature of up to {} of the letters T, n, s, D and O, got '{}'",
             kMaxArguments, letters);
  return {};
}

}  // namespace

Result<OperatorTables> operator_tables(const rushlight_options& options, Allocator& allocator) {
  const OperatorTables builtin = builtin_operators();
  if (options.num_kernels == 0) return builtin;
  RL_NOT_NULL(options.kernels);
  RL_ASSIGN(const Span<Operator> rows, allocator.make_array<Operator>(options.num_kernels));
  RL_ASSIGN(const Span<Custom> customs, allocator.make_array<Custom>(options.num_kernels));
  for (size_t i = 0; i < rows.size(); ++i) {
    const rushlight_kernel& kernel = options.kernels[i];
    RL_TRY(with_context(check_kernel(kernel), "kernel {}", i));
    customs[i] = {&rows[i], &kernel};
    rows[i] = {kernel.name, kernel.signature, kAllDTypes, infer, run, prepare, &customs[i]};
  }
  RL_ASSIGN(const Span<Span<const Operator>> tables, allocator.make_array<Span<const Operator>>(1 + builtin.size()));
  tables[0] = rows;
  std::copy(builtin.begin(), builtin.end(), tables.begin() + 1);
  return OperatorTables(tables);
}

}  // namespace rushlight::c
