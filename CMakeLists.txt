# Compiles nothing: it offers the test suites as build targets and to CTest, alone or through add_subdirectory.
# The Python that it finds, or that -DPython3_EXECUTABLE names, must have `pip install ".[test]"`.
cmake_minimum_required(VERSION 3.20)
project(tmpatch LANGUAGES NONE)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
enable_testing()

set(pytest "${Python3_EXECUTABLE}" -m pytest -o "cache_dir=${PROJECT_BINARY_DIR}/pytest_cache")
set(lit
    "${Python3_EXECUTABLE}" -c "__import__('lit.main').main.main()"
    --verbose "--param=output=${PROJECT_BINARY_DIR}/lit_tests")

function(tmpatch_add_suite name)
  add_custom_target(check-tmpatch-${name}
    COMMAND ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)
  add_dependencies(check-tmpatch check-tmpatch-${name})
  add_test(NAME tmpatch-${name} COMMAND ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

add_custom_target(check-tmpatch)
tmpatch_add_suite(unit ${pytest} tests)
tmpatch_add_suite(lit ${lit} lit_tests)
tmpatch_add_suite(e2e ${pytest} e2e)
