file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.cpp)

# A family's kernels are in its kernels.cpp, or in its folder kernels/.
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "/kernels(/[^/]*)?\\.cpp$")
if(SERRA_BUILD_COMPILER)
  serra_add_component(ops_kernels SOURCES ${kernels})
  target_link_libraries(serra_ops_kernels PRIVATE serra_launch)
endif()

# Plans use none of the DSL, so the runtime alone can check arguments and infer shapes.
list(REMOVE_ITEM sources ${kernels})
serra_add_component(ops IN serra serra-runtime SOURCES ${sources})
target_link_libraries(serra_ops PRIVATE serra_launch)
# Nearly all of this runs once, to build a plan.
target_compile_options(serra_ops PRIVATE ${SERRA_QUICK_BUILD})
file(GLOB builders CONFIGURE_DEPENDS lib/*/operators.cpp lib/attention/*.cpp)
list(REMOVE_ITEM builders ${kernels})
serra_build_small(${builders} lib/core/custom.cpp lib/core/planner.cpp lib/core/schema.cpp
  lib/core/sort.cpp lib/padding/moves.cpp lib/embedding/checkpoint.cpp lib/embedding/plans.cpp
  lib/embedding/flat_tables.cpp lib/embedding/storage.cpp lib/embedding/tables.cpp)
# These hold loops over every offset or index.
set_source_files_properties(lib/embedding/bounds_plans.cpp lib/schedule/operators.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2>)
