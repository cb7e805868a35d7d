# Each lesson is a program that checks its own result. It runs on the device that it is given.
file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS lessons)
  cmake_path(GET source STEM lesson)
  add_executable(${lesson} ${source})
  serra_configure(${lesson} ALONE)
  target_compile_options(${lesson} PRIVATE -O0)
  if(lesson MATCHES hub) # Its script downloads and exports the model first.
    target_link_libraries(${lesson} PRIVATE serra::runtime)
    add_test(NAME ${lesson} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${lesson}.sh
      $<TARGET_FILE_DIR:${lesson}> ${CMAKE_CURRENT_BINARY_DIR}/minilm)
    set_tests_properties(${lesson} PROPERTIES SKIP_RETURN_CODE 77
      ENVIRONMENT SERRA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
    continue()
  endif()
  target_link_libraries(${lesson} PRIVATE serra::serra)
  set(devices cpu sim)
  if(lesson MATCHES debugging)
    set(devices sim)
  elseif(lesson MATCHES ranking) # tests/graph runs its model on the simulator.
    set(devices cpu)
  endif()
  foreach(device IN LISTS devices)
    add_test(NAME ${lesson}.${device} COMMAND ${lesson} ${device})
    set_tests_properties(${lesson}.${device} PROPERTIES
      ENVIRONMENT SERRA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
  endforeach()
endforeach()

add_executable(gallery gallery/main.cpp)
serra_configure(gallery ALONE)
target_link_libraries(gallery PRIVATE serra_gallery)
foreach(device cpu sim:sm_80 sim:sm_90a)
  string(REPLACE sim: "" name gallery.${device})
  add_test(NAME ${name} COMMAND gallery ${device})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT SERRA_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()

foreach(program export serve)
  add_executable(hstu_${program} hstu/${program}.cpp)
  serra_configure(hstu_${program} ALONE)
  target_compile_options(hstu_${program} PRIVATE -O0)
endforeach()
target_link_libraries(hstu_export PRIVATE serra::serra)
target_link_libraries(hstu_serve PRIVATE serra::runtime)

# Lesson 10 is also a library, for `serra.torch.load_library`.
add_library(10_custom_operator_library MODULE 10_custom_operator.cpp)
serra_configure(10_custom_operator_library ALONE)
target_compile_options(10_custom_operator_library PRIVATE -O0)
target_link_libraries(10_custom_operator_library PRIVATE serra::serra)

serra_add_lit_test(06_pass_pipeline ${CMAKE_CURRENT_SOURCE_DIR})
