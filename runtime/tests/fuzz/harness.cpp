#include "runtime/tests/fuzz/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "runtime/generation/engine.h"
#include "runtime/loader/checksum.h"
#include "runtime/loader/flatbuffer.h"
#include "runtime/tests/fuzz/exact_allocator.h"
#include "runtime/tests/fuzz/machine.h"
#include "runtime/trace/etdump_writer.h"
#include "runtime/training/checkpoint.h"
#include "schema/program_generated.h"

namespace rushlight::fuzz {
namespace {

constexpr size_t kMemoryLimit = size_t{1} << 24;

size_t program_size(Bytes input) {
  for (size_t at = 64; at + 12 <= input.size(); at += 64) {
    if (std::memcmp(&input[at + 4], "FT01FH01", 8) == 0) return at;
  }
  return input.size();
}

// The first round gives zeros at the upper bounds. Later ones give other elements, and shorten one dynamic axis.
Result<Span<Value>> make_inputs(Method& method, int round, Allocator& allocator) {
  RL_ASSIGN(const Span<Value> values, allocator.make_array<Value>(method.meta().num_inputs()));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = method.input(i);
    if (!values[i].is_tensor()) continue;
    RL_ASSIGN(TensorInfo info, method.meta().input_tensor(i));
    if (info.is_dynamic && round > 0 && round <= static_cast<int>(info.sizes.size())) info.sizes[round - 1] /= 2;
    RL_ASSIGN(Tensor * tensor, allocator.make<Tensor>(Tensor::contiguous(info.dtype, info.sizes, nullptr)));
    const size_t item = element_size(info.dtype);
    const size_t nbytes = tensor->nbytes();
    RL_ASSIGN(std::byte * data, allocator.allocate(nbytes, item));
    tensor->set_data(data, nbytes);
    for (size_t at = 0; round > 0 && at < nbytes; at += item) {
      const bool is_float = (kFloats | kComplex).has(info.dtype);
      data[is_float ? at + item - 1 : at] = static_cast<std::byte>(is_float ? 0x3d + at / item * 67 : at / item % 2);
    }
    values[i] = Value::of_tensor(tensor);
  }
  return values;
}

Status execute(Method& method, Tracer* tracer, Budget budget, Allocator& allocator) {
  RL_TRY(method.execute(tracer, &budget));
  for (size_t i = 0; i < method.meta().num_outputs(); ++i) {
    if (!method.output(i).is_tensor()) continue;
    const Tensor& output = method.output(i).tensor();
    RL_ASSIGN(std::byte * copy, allocator.allocate(output.nbytes(), 1));
    copy_elements(Tensor::contiguous(output.dtype(), output.sizes(), copy), output);
  }
  return {};
}

// As the bindings run a method. The memory is freed afterwards, so a sanitizer sees if the next run uses it.
Status run_with_loans(Method& method, int round) {
  ExactAllocator allocator;
  ETDumpWriter writer(ETDumpWriter::Detail::Tensors, size_t{1} << 20);
  const Status status = [&]() -> Status {
    RL_ASSIGN(const Span<Value> inputs, make_inputs(method, round, allocator));
    RL_TRY(method.lend_inputs(inputs));
    for (size_t i = 0; i < method.meta().num_outputs(); ++i) {
      if (!method.can_lend_output(i)) continue;
      RL_ASSIGN(const TensorInfo info, method.meta().output_tensor(i));
      RL_ASSIGN(std::byte * room, allocator.allocate(info.nbytes, element_size(info.dtype)));
      method.lend_output(i, room);
    }
    return execute(method, round == 0 ? nullptr : &writer, Budget(), allocator);
  }();
  method.end_loans();
  if (round > 0) writer.etdump();
  return status;
}

Status run_with_copies(Method& method, int round, Budget budget) {
  ExactAllocator allocator;
  RL_ASSIGN(const Span<Value> inputs, make_inputs(method, round, allocator));
  RL_TRY(method.set_inputs(inputs));
  return execute(method, nullptr, budget, allocator);
}

// Restores the checkpoint, if there is one, and takes a step.
Status train(Bytes program, const Result<DataFile>& checkpoint) {
  RL_ASSIGN(auto file, ProgramFile::open(program));
  RL_ASSIGN(auto instance, Instance::load(file, {builtin_operators(), builtin_backends(), 1, kMemoryLimit}));
  instance->seed(0);
  Optimizer optimizer;
  optimizer.kind = Optimizer::Kind::AdamW;
  optimizer.amsgrad = true;
  RL_ASSIGN(auto trainer, Trainer::create(*instance, "forward", optimizer));
  if (checkpoint.ok()) RL_TRY(Checkpoint::restore_from(*trainer, *checkpoint, false));
  RL_ASSIGN(Method * method, instance->method("forward"));
  ExactAllocator allocator;
  Budget budget;
  RL_ASSIGN(const Span<Value> inputs, make_inputs(*method, 1, allocator));
  RL_TRY(method->set_inputs(inputs));
  return trainer->step([&] { return method->execute(nullptr, &budget); }).status();
}

// Two sequences that start alike, of which one gets guesses.
Status generate(Bytes program) {
  using generation::Engine;
  RL_ASSIGN(auto file, ProgramFile::open(program));
  RL_ASSIGN(auto engine, Engine::load(file, {builtin_operators(), builtin_backends(), 1, kMemoryLimit}));
  int64_t source[] = {1, 2, 3};
  std::vector<generation::Stream> streams;
  for (const size_t length : {5, 9}) {
    generation::Request request;
    request.prompt.assign(length, 1);
    if (!engine->description().decoder_start.empty()) request.source = Tensor::contiguous(DType::Int64, {1, 3}, source);
    request.sampling = engine->description().sampling;
    request.sampling.seed = 0;
    request.max_tokens = 3;
    RL_ASSIGN(generation::Stream stream, engine->start(std::move(request)));
    streams.push_back(std::move(stream));
  }
  for (size_t turn = 0; turn < 6; ++turn) {
    Budget budget;
    RL_TRY(streams[turn % 2].next(INFINITY, &budget));
  }
  return {};
}

size_t table_size(Bytes input) {
  const bool has_header = input.size() >= Program::kHeaderSize && tag_at(input, 8) == "eh00";
  return has_header ? std::min<uint64_t>(number_at<uint64_t>(input, 16), input.size()) : input.size();
}

template <class Word>
void change_word(Span<std::byte> bytes, size_t at, std::minstd_rand& random) {
  constexpr int64_t kEdges[] = {0,         1,        -1, 2, 16, 17, 255, 65536, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                                INT64_MAX, INT64_MIN};
  at -= at % sizeof(Word);
  if (at + sizeof(Word) > bytes.size()) return;
  const uint64_t choices[] = {number_at<Word>(bytes, at) + random() % 9 - 4, number_at<Word>(bytes, at) * uint64_t{2},
                              random() % 40, static_cast<uint64_t>(kEdges[random() % std::size(kEdges)])};
  const auto word = static_cast<Word>(choices[random() % std::size(choices)]);
  std::memcpy(&bytes[at], &word, sizeof word);
}

}  // namespace

Outcome exercise(Bytes original) {
  std::vector<std::byte> bytes(original.begin(), original.end());
  const Bytes input = bytes;
  // Anyone can give a changed file a fitting checksum, so the checks behind it must hold without.
  for (const size_t start : {size_t{0}, program_size(input)}) {
    if (start + Checksum::kCrcEnd <= bytes.size() && tag_at(input, start + Checksum::kStart) == "RLIT")
      std::fill_n(&bytes[start + Checksum::kStart], 8, std::byte{0});
  }
  const Machine machine(input);
  ExactAllocator files;
  const size_t size = program_size(input);
  BufferLoader program_loader(files.copy(input.subspan(0, size)));
  BufferLoader data_loader(files.copy(input.subspan(size, input.size() - size)));
  const Result<DataFile> data = DataFile::load(data_loader);
  const Result<Program> program = Program::load(program_loader, Verification::Minimal,
                                                data.ok() ? Span<const DataFile>(&*data, 1) : Span<const DataFile>());
  if (!program.ok()) return Outcome::NotAProgram;
  if (program->method_meta("__et_training_gradients_index_forward").ok() && train(input.subspan(0, size), data).ok()) {
    return Outcome::Trained;
  }

  Outcome outcome = Outcome::NoMethodLoaded;
  for (size_t i = 0; i < program->num_methods(); ++i) {
    ExactAllocator allocator;
    Result<Method> method = Method::load(*program, program->method_meta(i)->name(), machine.environment(), {allocator});
    for (int round = 0; method.ok() && round < 3; ++round) {
      if (round == 1) (void)run_with_copies(*method, round, Budget(machine.looks()));
      const Status status = round < 2 ? run_with_loans(*method, round) : run_with_copies(*method, round, Budget());
      outcome = std::max(outcome, status.ok() ? Outcome::Ran : Outcome::NoRunSucceeded);
    }
  }
  const bool may_generate = outcome != Outcome::NoMethodLoaded && generation::read_description(*program).ok();
  return may_generate && generate(input.subspan(0, size)).ok() ? Outcome::Generated : outcome;
}

void mutate(Span<std::byte> input, uint32_t seed) {
  if (input.size() < Program::kHeaderSize) return;
  std::minstd_rand random(seed);
  random.discard(2);  // Near seeds start alike.
  const size_t tables = std::max<size_t>(table_size(input), 1);
  for (int changes = 1 + random() % 3, attempts = 50; changes > 0 && attempts > 0; --attempts) {
    // The segments hold payloads and records, but mostly weights.
    const size_t at = random() % (random() % 3 == 0 ? input.size() : tables);
    const Span<std::byte> word = input.subspan(at / 8 * 8, std::min<size_t>(8, input.size() - at / 8 * 8));
    const std::vector<std::byte> before(word.begin(), word.end());
    const auto changers = {change_word<uint8_t>, change_word<uint32_t>, change_word<uint32_t>, change_word<uint64_t>};
    changers.begin()[random() % changers.size()](input, at, random);
    if (at >= tables || random() % 64 == 0 || verified_root<fb::Program>(input.subspan(0, tables), "ET12") != nullptr) {
      --changes;
    } else {
      std::copy(before.begin(), before.end(), word.begin());
    }
  }
}

}  // namespace rushlight::fuzz
