# The calibration fixtures, and which instruction forms they cover.
add_library(serra_sim_fixtures STATIC fixtures.cpp)
serra_configure(serra_sim_fixtures)
target_link_libraries(serra_sim_fixtures PUBLIC serra-simcuda)

file(GLOB fixtures CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} calibration/*/*.ptx)
foreach(fixture IN LISTS fixtures)
  configure_file(${fixture} ${PROJECT_BINARY_DIR}/share/serra/${fixture} COPYONLY)
endforeach()

add_library(serra_sim_harness STATIC harness.cpp)
serra_configure(serra_sim_harness)
target_link_libraries(serra_sim_harness PUBLIC serra_sim_fixtures serra_cuda_headers)

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
serra_add_test(simulator SOURCES ${tests} LIBRARIES serra_sim_harness)
set_property(SOURCE driver_test.cpp PROPERTY COMPILE_DEFINITIONS
  "SERRA_CUDA_STUB=\"${SERRA_CUDA_INCLUDE_DIR}/../lib64/stubs/libcuda.so\"")

add_executable(serra-sim-speed EXCLUDE_FROM_ALL speed.cpp)
serra_configure(serra-sim-speed)
target_link_libraries(serra-sim-speed PRIVATE serra_sim_harness)
