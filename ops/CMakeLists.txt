file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.cpp)
serra_add_component(ops ${sources})
target_link_libraries(serra_ops PRIVATE serra_jit)
