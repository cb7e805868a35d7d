# Running a finished plan needs no compiler.
file(GLOB running CONFIGURE_DEPENDS lib/run/*.cpp lib/core/layout.cpp lib/core/shapes.cpp
  lib/core/sizes.cpp lib/core/symbolic_run.cpp lib/plan/calls.cpp lib/plan/plan.cpp)
serra_add_component(graph_run IN serra serra-runtime SOURCES ${running})
target_link_libraries(serra_graph_run PUBLIC serra_ops serra_launch)
target_compile_options(serra_graph_run PRIVATE ${SERRA_QUICK_BUILD})
serra_build_small(lib/plan/calls.cpp lib/run/prepare.cpp lib/run/stored_plan.cpp)

if(NOT SERRA_BUILD_COMPILER)
  return()
endif()

# Making one needs the DSL, but compiles faster without MLIR's headers.
file(GLOB sources CONFIGURE_DEPENDS lib/composite/*.cpp lib/core/*.cpp lib/kernels/*.cpp
  lib/plan/*.cpp)
list(REMOVE_ITEM sources ${running})
serra_add_component(graph_plan SOURCES ${sources})
target_link_libraries(serra_graph_plan PUBLIC serra_graph_run)
target_compile_options(serra_graph_plan PRIVATE ${SERRA_QUICK_BUILD})

set(parts Dialect Enums Attrs Types Ops)
set(generators dialect enum attrdef typedef op)
foreach(part generator IN ZIP_LISTS parts generators)
  set(to serra/graph/Graph${part})
  serra_tablegen(generated lib/ir/GraphOps.td ${to}.h.inc -gen-${generator}-decls)
  serra_tablegen(generated lib/ir/GraphOps.td ${to}.cpp.inc -gen-${generator}-defs)
endforeach()
set(to serra/graph/GraphInterfaces)
serra_tablegen(generated lib/ir/GraphInterfaces.td ${to}.h.inc -gen-op-interface-decls)
serra_tablegen(generated lib/ir/GraphInterfaces.td ${to}.cpp.inc -gen-op-interface-defs)
serra_tablegen(generated lib/transforms/Passes.td serra/graph/Passes.h.inc
  -gen-pass-decls -name Graph)
add_custom_target(serra_graph_generated DEPENDS ${generated})

file(GLOB sources CONFIGURE_DEPENDS lib/compile/*.cpp lib/ir/*.cpp lib/ops/*.cpp
  lib/transforms/*.cpp)
serra_add_component(graph SOURCES ${sources})
serra_use_mlir(serra_graph lib/ir/Graph.h)
add_dependencies(serra_graph serra_graph_generated)
target_link_libraries(serra_graph PRIVATE serra_graph_plan)

# The importer sees only the public builder.
set(schemas ${SERRA_ONNX_SCHEMA_DIR}/onnx.proto
  ${CMAKE_CURRENT_SOURCE_DIR}/lib/onnx/file/additions.proto)
set(to ${PROJECT_BINARY_DIR}/generated/onnx)
file(MAKE_DIRECTORY ${to})
cmake_path(GET SERRA_PROTOC PARENT_PATH plugins)
add_custom_command(
  OUTPUT ${to}/onnx.pb-c.c ${to}/onnx.pb-c.h ${to}/additions.pb-c.c ${to}/additions.pb-c.h
  COMMAND ${CMAKE_COMMAND} -E env PATH=${plugins} ${SERRA_PROTOC}
    -I${SERRA_ONNX_SCHEMA_DIR} -I${CMAKE_CURRENT_SOURCE_DIR}/lib/onnx/file --c_out=${to}
    ${schemas}
  DEPENDS ${schemas} VERBATIM)
add_library(serra_onnx_schema STATIC ${to}/onnx.pb-c.c ${to}/additions.pb-c.c)
set_target_properties(serra_onnx_schema PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(serra_onnx_schema SYSTEM PUBLIC ${to} ${SERRA_PROTOBUF_C_INCLUDE_DIR})
target_link_libraries(serra_onnx_schema PUBLIC ${SERRA_PROTOBUF_C_LIBRARY})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/onnx/*.cpp)
serra_add_component(graph_onnx SOURCES ${sources})
target_link_libraries(serra_graph_onnx PRIVATE serra_graph_run serra_onnx_schema)
target_compile_options(serra_graph_onnx PRIVATE ${SERRA_QUICK_BUILD})
