#pragma once

#include <gtest/gtest.h>

#include <string>

#include "runtime/api/rushlight.hpp"

template <class Call>
void expect_error(rushlight_status status, const std::string& words, const Call& call) {
  try {
    call();
    ADD_FAILURE() << "expected an error with: " << words;
  } catch (const rushlight::Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}
