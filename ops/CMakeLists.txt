file(GLOB_RECURSE kernels CONFIGURE_DEPENDS lib/kernels/*.cpp)
serra_add_component(ops_kernels SOURCES ${kernels})
target_link_libraries(serra_ops_kernels PRIVATE serra_launch)

# Checks and launch plans use none of the DSL, so exported operators run on the runtime alone.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.cpp)
list(REMOVE_ITEM sources ${kernels})
serra_add_component(ops IN serra serra-runtime SOURCES ${sources})
target_link_libraries(serra_ops PRIVATE serra_launch)
