# It links only the runtime, so it can be built for another architecture.
set(command call.cpp case.cpp compare.cpp files.cpp)
list(TRANSFORM command PREPEND ${PROJECT_SOURCE_DIR}/tools/serra/)
add_executable(serra-check-export main.cpp ${command})
serra_configure(serra-check-export)
target_compile_options(serra-check-export PRIVATE -O0)
target_link_libraries(serra-check-export PRIVATE serra-runtime serra_fmt)
