find_package(Catch2 REQUIRED)

add_library(serra_test_main STATIC support/main.cpp)
serra_configure(serra_test_main)
target_compile_options(serra_test_main PRIVATE -O0)
target_link_libraries(serra_test_main PUBLIC Catch2::Catch2 fmt::fmt-header-only)

# serra_add_test(<name> SOURCES ... [LIBRARIES ...]) builds and registers bin/serra-test-<name>.
function(serra_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(serra-test-${name} ${arg_SOURCES})
  serra_configure(serra-test-${name})
  # Optimising assertion macros costs far more time than it saves.
  target_compile_options(serra-test-${name} PRIVATE -O0)
  target_link_libraries(serra-test-${name} PRIVATE serra_test_main ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND serra-test-${name})
endfunction()
