#include "runtime/executor/method.h"

#include <numeric>

#include "runtime/executor/changed_inputs.h"
#include "runtime/kernels/registry.h"
#include "runtime/platform/heap.h"
#include "runtime/tests/support.h"

namespace rushlight::test {
namespace {

using Floats = std::vector<float>;

struct Loaded {
  explicit Loaded(const char* variable, const char* name = "forward", OperatorTables operators = builtin_operators())
      : file(variable), method(must(Method::load(must(Program::load(file)), name, {operators, {}}, {heap}))) {}

  FileInMemory file;
  HeapAllocator heap;
  Method method;
};

Status set_floats(Method& method, size_t index, const Dims& sizes, Floats elements) {
  Tensor tensor = Tensor::contiguous(DType::Float32, sizes, elements.data());
  return method.set_input(index, Value::of_tensor(&tensor));
}

void set_inputs_of_add(Method& method) {
  must(set_floats(method, 0, {2, 2}, Floats(4, 1)));
  must(set_floats(method, 1, {2, 2}, Floats(4, 1)));
  must(method.set_input(2, Value::of_double(1.0)));
}

Floats floats_of(const Method& method, size_t output = 0) {
  const Tensor& tensor = method.output(output).tensor();
  Floats elements(tensor.numel());
  copy_elements(Tensor::contiguous(DType::Float32, tensor.sizes(), elements.data()), tensor);
  return elements;
}

TEST(Add, GivesTwoForOnes) {
  Loaded add("ET_MODULE_ADD_PATH");
  set_inputs_of_add(add.method);
  must(add.method.execute());
  EXPECT_EQ(floats_of(add.method), Floats(4, 2));
}

TEST(Add, RunsInFloat16) {
  Loaded add("ET_MODULE_ADD_HALF_PATH");
  std::vector<uint16_t> ones(4, 0x3c00);
  Tensor x = Tensor::contiguous(DType::Float16, {2, 2}, ones.data());
  const Value inputs[] = {Value::of_tensor(&x), Value::of_tensor(&x), Value::of_double(1.0)};
  must(add.method.set_inputs(inputs));
  must(add.method.execute());
  const uint16_t* sums = add.method.output(0).tensor().data<uint16_t>();
  EXPECT_EQ(std::vector(sums, sums + 4), std::vector<uint16_t>(4, 0x4000));
}

TEST(Add, ChecksItsInputs) {
  Loaded add("ET_MODULE_ADD_PATH");
  EXPECT_FAILURE(add.method.set_input(2, Value::of_double(3.0)), InvalidArgument, "input 2: expected 1, ");
  EXPECT_FAILURE(add.method.set_input(3, Value()), InvalidArgument, "no input 3");
  EXPECT_FAILURE(add.method.set_input(0, Value::of_int(1)), InvalidArgument, "expected float32[2, 2], got 1");
  EXPECT_FAILURE(set_floats(add.method, 0, {4}, Floats(4)), InvalidArgument, "expected float32[2, 2], got float32[4]");
  EXPECT_FAILURE(add.method.set_inputs({}), InvalidArgument, "expected 3 inputs, got 0");
}

TEST(Add, NeedsItsInputsForEachRun) {
  Loaded add("ET_MODULE_ADD_PATH");
  EXPECT_FAILURE(add.method.execute(), InvalidState, "input 0: it has not been set");
  set_inputs_of_add(add.method);
  must(add.method.execute());
  EXPECT_FAILURE(add.method.execute(), InvalidState, "input 0: it has not been set");
}

TEST(Add, RunsOnlyInItsNewOwner) {
  Loaded add("ET_MODULE_ADD_PATH");
  set_inputs_of_add(add.method);
  Method owner = std::move(add.method);
  EXPECT_FAILURE(add.method.execute(), InvalidState, "moved from");
  must(owner.execute());
  EXPECT_EQ(floats_of(owner), Floats(4, 2));
}

TEST(Add, PassesOnAKernelsFailure) {
  const Operator rows[] = {
      {"aten::add.out", "TTnO", kAllDTypes, nullptr, [](Call&) { return fail(Error::AccessFailed, "no luck"); }}};
  const Span<const Operator> tables[] = {rows};
  Loaded add("ET_MODULE_ADD_PATH", "forward", tables);
  set_inputs_of_add(add.method);
  EXPECT_FAILURE(add.method.execute(), AccessFailed, "forward, instruction 0 (aten::add.out): no luck");
}

TEST(Add, DoesNotLoadWithoutItsOperatorOrByAnotherName) {
  FileInMemory file("ET_MODULE_ADD_PATH");
  const Program program = must(Program::load(file));
  HeapAllocator heap;
  EXPECT_FAILURE(Method::load(program, "forward", {}, {heap}), OperatorMissing, "lacks: aten::add.out");
  EXPECT_FAILURE(Method::load(program, "backward", {}, {heap}), InvalidArgument, "no method 'backward'");
}

TEST(Add, FailsWithAnyAmountOfMemoryThatIsTooLittle) {
  FileInMemory file("ET_MODULE_ADD_PATH");
  const Program program = must(Program::load(file));
  alignas(64) std::byte memory[16384];
  for (size_t size = 0;; size += 8) {
    ASSERT_LE(size, sizeof memory);
    BufferAllocator allocator({memory, size});
    Result<Method> method = Method::load(program, "forward", {builtin_operators(), {}}, {allocator});
    if (method.ok()) {
      set_inputs_of_add(*method);
      must(method->execute());
      break;
    }
    ASSERT_EQ(method.error(), Error::OutOfMemory);
  }
}

TEST(Add, RunsInTheCallersArena) {
  FileInMemory file("ET_MODULE_ADD_PATH");
  HeapAllocator heap;
  alignas(16) std::byte bytes[64] = {};
  const auto load_in = [&](Span<std::byte> arena) {
    return Method::load(must(Program::load(file)), "forward", {builtin_operators(), {}}, {heap, {&arena, 1}});
  };
  EXPECT_FAILURE(load_in({bytes, 47}), OutOfMemory, "arena 0 needs 48 bytes, got 47");
  EXPECT_FAILURE(load_in({bytes + 1, 48}), InvalidArgument, "a multiple of 16");
  Method method = must(load_in({bytes, 48}));
  EXPECT_LT(static_cast<size_t>(method.output(0).tensor().data() - bytes), 48);
  EXPECT_FAILURE(method.set_output_buffer(0, bytes), InvalidState, "has its place in the file's plan");
}

TEST(Add, ShowsItsStepsToATracer) {
  struct Log final : Tracer {
    Status begin_run(const Method& method) override { return note("begin " + std::string(method.meta().name())); }
    Status begin_instruction(const Instruction& instruction) override { return note(instruction.name); }
    Status end_instruction(const Instruction& instruction) override {
      for (size_t i = 0; i < instruction.call.size(); ++i) text += instruction.writes(i) ? "w" : "r";
      return note("");
    }
    Status end_run(const Method&) override { return note("end"); }
    Status note(const std::string& words) {
      text += words + "; ";
      return {};
    }
    std::string text;
  } log;
  Loaded add("ET_MODULE_ADD_PATH");
  set_inputs_of_add(add.method);
  must(add.method.execute(&log));
  EXPECT_EQ(log.text, "begin forward; aten::add.out; rrrw; end; ");
}

TEST(Linear, UsesItsConstantsWhereverTheyAreKept) {
  for (const char* variable : {"ET_MODULE_LINEAR_CONSTANT_SEGMENT_PATH", "ET_MODULE_LINEAR_CONSTANT_BUFFER_PATH"}) {
    Loaded linear(variable);
    must(set_floats(linear.method, 0, {2, 2}, Floats(4, 1)));
    must(linear.method.execute());
    EXPECT_EQ(floats_of(linear.method), Floats(4, 5)) << variable;
  }
}

TEST(MultipleEntry, RunsEitherMethod) {
  for (const auto& [name, expected] : {std::pair("forward", 4.0F), std::pair("forward2", 6.0F)}) {
    Loaded entry("ET_MODULE_MULTI_ENTRY_PATH", name);
    must(set_floats(entry.method, 0, {2, 2}, Floats(4, 1)));
    must(entry.method.execute());
    EXPECT_EQ(floats_of(entry.method), Floats(4, expected)) << name;
  }
}

TEST(DynamicCat, GrowsInOneBufferOfTheCallers) {
  Loaded cat("ET_MODULE_DYNAMIC_CAT_UNALLOCATED_IO_PATH");
  Floats buffer(16);
  auto* const bytes = reinterpret_cast<std::byte*>(buffer.data());
  EXPECT_FAILURE(cat.method.set_output_buffer(0, {bytes, 63}), InvalidArgument, "needs 64 bytes");
  must(cat.method.set_output_buffer(0, {bytes, 64}));
  for (const int64_t rows : {2, 3}) {
    Tensor input = Tensor::contiguous(DType::Float32, {rows, 4}, bytes);
    must(cat.method.set_input(0, Value::of_tensor(&input)));
    must(cat.method.execute());
    EXPECT_EQ(cat.method.output(0).tensor().sizes(), Dims({rows + 1, 4}));
  }
  EXPECT_EQ(buffer, Floats({0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1}));
  EXPECT_FAILURE(set_floats(cat.method, 0, {4, 4}, buffer), InvalidArgument, "got float32[4, 4]");
}

TEST(Index, PicksRowsAndColumns) {
  Loaded index("ET_MODULE_INDEX_PATH");
  Floats x(1000);
  std::iota(x.begin(), x.end(), 0.0F);
  must(set_floats(index.method, 0, {10, 10, 10}, x));
  must(index.method.execute());
  Floats expected;
  for (int row = 1; row < 10; row += 2) expected.insert(expected.end(), &x[row * 100 + 10], &x[row * 100 + 30]);
  EXPECT_EQ(index.method.output(0).tensor().sizes(), Dims({5, 2, 10}));
  EXPECT_EQ(floats_of(index.method), expected);
}

TEST(SimpleTrain, StartsFromItsSeededWeights) {
  Loaded train("ET_MODULE_SIMPLE_TRAIN_PATH");
  must(set_floats(train.method, 0, {3}, {0.40334684F, 0.83802634F, -0.71925759F}));
  must(set_floats(train.method, 1, {3}, {1, 0, 0}));
  must(train.method.execute());
  EXPECT_NEAR(floats_of(train.method)[0], 0.91471297, 1e-6);
  EXPECT_EQ(floats_of(train.method, 3)[0], -0.0043225177F);
}

TEST(Method, SeesChangedInputsOverlapInTheMiddleOfA32BitAddressSpace) {
  const Loaded increaser("INCREASER");
  const auto check = [&](uintptr_t x, uintptr_t y) {
    return check_changed_inputs(increaser.method, [&](size_t input) {
      return Footprint{reinterpret_cast<const void*>(input == 0 ? x : y), 4, {2}, {4}};
    });
  };
  EXPECT_FAILURE(check(0x7FFFFFFC, 0x80000000), InvalidArgument, "shares its memory");
  must(check(0x7FFFFFF8, 0x80000000));
}

}  // namespace
}  // namespace rushlight::test
