// libFuzzer's entry points. In a build without libFuzzer, the program replays the files that it is given.
#include <cstdio>

#include "runtime/loader/file_loaders.h"
#include "runtime/tests/fuzz/harness.h"

using namespace rushlight;

extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

static bool is_file(const uint8_t* data, size_t size) { return size > 6 && data[4] == 'E' && data[5] == 'T'; }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes input(reinterpret_cast<const std::byte*>(data), size);
  if (is_file(data, size)) {
    fuzz::exercise(input);
  } else {
    fuzz::exercise_operator(input);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (!is_file(data, size) || seed % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  fuzz::mutate({reinterpret_cast<std::byte*>(data), size}, seed);
  return size;
}

[[gnu::weak]] int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    Result<MmapLoader> file = MmapLoader::open(argv[i]);
    if (!file.ok()) {
      std::fprintf(stderr, "%s: %s\n", argv[i], file.status().message());
      return 1;
    }
    const Bytes bytes = *file->load(0, file->size(), SegmentKind::Program);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
}
