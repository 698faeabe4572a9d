#include "runtime/core/kernel.h"

#include <algorithm>

namespace rushlight {
namespace {

// What a signature's letter asks for, if `value` is something else; null if it fits.
const char* unmet_need(char letter, const Value& value) {
  using Kind = Value::Kind;
  const auto need = [&](Kind kind) { return value.kind() == kind ? nullptr : kind_name(kind); };
  switch (letter) {
    case 'T':
    case 'O':
    case 'M':
    case 'V':
      return need(Kind::Tensor);
    case 'L':
    case 'W':
      if (value.kind() == Kind::TensorList &&
          std::any_of(value.items().begin(), value.items().end(), [](const Value* item) { return item->is_none(); })) {
        return "a list of tensors with no None";
      }
      return need(Kind::TensorList);
    case 'P':
      return need(Kind::TensorList);
    case 'n':
    case 'r':
      return value.is_number() ? nullptr : "a number";
    case 's':
      return need(Kind::String);
    case 'D':
      static_assert(kMaxRank == 16);
      if (value.kind() == Kind::IntList && value.items().size() > kMaxRank) return "a list of at most 16 ints";
      return need(Kind::IntList);
    case 'I':
      return need(Kind::IntList);
    case 'F':
      return need(Kind::DoubleList);
    case 'B':
      return need(Kind::BoolList);
    default:
      return "of a kind that signatures have a letter for";
  }
}

const char* next_letter(const char* letter) { return letter + (letter[1] == '?' ? 2 : 1); }

// Whether `key` is "name.overload", or the bare name for the default overload.
bool is_key_of(std::string_view key, std::string_view name, std::string_view overload) {
  if (overload.empty()) return key == name;
  return key.size() == name.size() + 1 + overload.size() && key[name.size()] == '.' &&
         std::equal(name.begin(), name.end(), key.begin()) &&
         std::equal(overload.rbegin(), overload.rend(), key.rbegin());
}

}  // namespace

Dims Call::dims(size_t i) const {
  Dims dims;
  if (!has(i)) return dims;
  for (const Value* item : args_[i]->items()) dims.push_back(item->to_int());
  return dims;
}

Result<const Workspace*> Call::workspace(Scratch need) const {
  const Scratch size = workspace_->size;
  RL_REQUIRE(need.shared <= size.shared && need.per_worker <= size.per_worker, InvalidProgram,
             "the call needs {} + {} bytes of scratch memory, but its upper bounds reserved {} + {}", need.shared,
             need.per_worker, size.shared, size.per_worker);
  return workspace_;
}

Result<Workspace> make_workspace(Scratch size, TaskRunner* runner, int workers, Allocator& allocator) {
  constexpr size_t kUnit = Allocator::kAlignment;
  Workspace workspace;
  workspace.runner = runner;
  workspace.workers = runner == nullptr ? 1 : std::max(workers, 1);
  RL_REQUIRE(size.shared <= kMaxBlockSize, OutOfMemory, "{} bytes of scratch memory are more than the address space",
             size.shared);
  RL_REQUIRE(size.per_worker <= kMaxBlockSize / workspace.workers, OutOfMemory,
             "{} bytes of scratch memory for each thread are too many", size.per_worker);
  workspace.size = {size.shared, static_cast<uint64_t>(round_up(size.per_worker, kUnit))};
  RL_ASSIGN(workspace.shared, allocator.allocate(workspace.size.shared, kUnit));
  RL_ASSIGN(workspace.first_worker, allocator.allocate(workspace.size.per_worker * workspace.workers, kUnit));
  return workspace;
}

const Operator* find_operator(OperatorTables tables, std::string_view name, std::string_view overload) {
  for (const Span<const Operator> table : tables) {
    for (const Operator& op : table) {
      if (is_key_of(op.name, name, overload)) return &op;
    }
  }
  return nullptr;
}

size_t parameter_count(const Operator& op) {
  size_t count = 0;
  for (const char* letter = op.signature; *letter != '\0'; letter = next_letter(letter)) ++count;
  return count;
}

char parameter_letter(const Operator& op, size_t index) {
  const char* letter = op.signature;
  while (index-- > 0) letter = next_letter(letter);
  return *letter;
}

Status check_signature(const Operator& op, Span<Value* const> args) {
  RL_REQUIRE(args.size() == parameter_count(op), InvalidArgument, "expected {} arguments, got {}", parameter_count(op),
             args.size());
  const char* letter = op.signature;
  for (size_t i = 0; i < args.size(); ++i, letter = next_letter(letter)) {
    if (letter[1] == '?' && args[i]->is_none()) continue;
    const char* need = unmet_need(*letter, *args[i]);
    RL_REQUIRE(need == nullptr, InvalidArgument, "argument {} should be {}, got {}", i, need,
               kind_name(args[i]->kind()));
  }
  return {};
}

}  // namespace rushlight
