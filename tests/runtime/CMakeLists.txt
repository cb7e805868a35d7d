serra_add_test(runtime DEVICES
  SOURCES cpu_launch_test.cpp device_test.cpp gpu_launch_test.cpp jagged_test.cpp memory_test.cpp
    safetensors_test.cpp tensor_test.cpp
  LIBRARIES serra_cuda_headers)

add_executable(serra-exit-probe exit_probe.cpp)
serra_configure(serra-exit-probe)
target_link_libraries(serra-exit-probe PRIVATE serra)
add_dependencies(serra-test-runtime serra-exit-probe)

add_subdirectory(sim)
