#!/bin/sh
# run_test.sh PACKAGE/NAME PROGRAM...: runs a test in an empty folder, with the variables that Bazel would give it.
# Buck2 keeps no reports, so tools/dev names a folder in RUSHLIGHT_REPORTS, for each test's cases and status.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
report=${RUSHLIGHT_REPORTS:-$scratch/reports}/$1
shift
mkdir -p "$report" "$scratch/tmp"
export TEST_TMPDIR="$scratch/tmp" XML_OUTPUT_FILE="$report/test.xml"
# Buck2 shows the output of the tests that pass, too.
export GTEST_BRIEF=1
cd "$TEST_TMPDIR"

# This stays if Buck2 kills the test.
echo TIMEOUT >"$report/status"
if "$@"; then status=PASSED; else status=FAILED; fi
echo $status >"$report/status"
[ $status = PASSED ]
