# The calibration fixtures, and which instruction forms they cover.
add_library(serra_sim_fixtures STATIC fixtures.cpp)
serra_configure(serra_sim_fixtures)
target_link_libraries(serra_sim_fixtures PUBLIC serra-simcuda)

file(GLOB fixtures CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} calibration/*/*.ptx)
foreach(fixture IN LISTS fixtures)
  configure_file(${fixture} ${PROJECT_BINARY_DIR}/share/serra/${fixture} COPYONLY)
endforeach()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
serra_add_test(simulator
  SOURCES harness.cpp ${tests}
  LIBRARIES serra_sim_fixtures serra_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
