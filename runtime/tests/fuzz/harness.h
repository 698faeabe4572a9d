#pragma once

#include <cstdint>

#include "runtime/loader/data_loader.h"

// A fuzzing input is a .pte file, which its .ptd file or a checkpoint may follow on a multiple of 64 bytes.
namespace rushlight::fuzz {

enum class Outcome : uint8_t { NotAProgram, NoMethodLoaded, NoRunSucceeded, Ran, Trained, Generated };

// Loads each method and runs it on made-up inputs. A training program takes a step, and a language model generates.
Outcome exercise(Bytes input);

// Reads any bytes as the choice of one operator and its arguments, and calls it. Returns whether the call succeeded.
// This reaches the operators that no file among the seeds has.
bool exercise_operator(Bytes choices);

// Changes a few numbers in place, nearly always so that the program's FlatBuffer stays sound.
void mutate(Span<std::byte> input, uint32_t seed);

}  // namespace rushlight::fuzz
