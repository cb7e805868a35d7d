if(NOT SERRA_BUILD_COMPILER)
  # Launches share some of the language's types.
  add_library(serra_dsl INTERFACE)
  target_include_directories(serra_dsl INTERFACE include)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS lib/*.cpp)
serra_add_component(dsl SOURCES ${sources})
serra_use_mlir(serra_dsl)
# Of the runtime, the language needs only the element types and the exceptions.
target_link_libraries(serra_dsl PUBLIC serra_runtime)
