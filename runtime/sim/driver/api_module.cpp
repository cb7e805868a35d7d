// Loading PTX modules, and the attributes of their functions.

#include "runtime/sim/driver/state.h"
#include "runtime/sim/isa/assemble.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

using namespace serra::sim;

namespace {

void check_target(const ptx::Module& module, const DeviceModel& model) {
  const auto [sm, specific] = module.target;
  if (sm == 0)
    fail(CUDA_ERROR_INVALID_PTX, "the module's .target names no architecture");
  if (specific ? std::cmp_not_equal(sm, model.sm) : std::cmp_greater(sm, model.sm))
    fail(CUDA_ERROR_INVALID_PTX, "the module is for sm_{}{}, but the device is sm_{}", sm,
         specific ? "a" : "", model.sm);
}

void collect_globals(const ptx::Block& block, std::vector<const ptx::Variable*>& variables) {
  for (const auto& statement : block.statements) {
    if (const auto* variable = std::get_if<ptx::Variable>(&statement))
      variables.push_back(variable);
    else if (const auto* nested = std::get_if<ptx::Block>(&statement))
      collect_globals(*nested, variables);
  }
}

/// Allocates and initialises the `.global` and `.const` variables, wherever they are declared.
Globals define_globals(State& s, const ptx::Module& syntax, Module& module) {
  std::vector<const ptx::Variable*> variables;
  variables.reserve(syntax.variables.size());
  for (const ptx::Variable& variable : syntax.variables)
    variables.push_back(&variable);
  for (const ptx::Function& function : syntax.functions)
    if (function.body)
      collect_globals(*function.body, variables);

  Globals globals;
  for (const ptx::Variable* variable : variables) {
    if ((variable->space != Space::global && variable->space != Space::constant) ||
        variable->external)
      continue;
    if (variable->bytes() == 0)
      reject_line(variable->ptx_line, "'{}' has no size", variable->name);
    Allocation& memory = s.allocate(Allocation::Kind::variable, variable->bytes(),
                                    module.context->device, module.context);
    uint64_t address = globals[variable] = module.allocations.emplace_back(memory.address());
    module.globals.emplace(variable->name, std::pair(address, memory.size()));
    memory.fill(address, memory.size(), 0);
    const unsigned size = bytes_of(variable->type);
    for (const ptx::Operand& element : variable->initializer) {
      uint64_t value = element.literal(variable->type);
      if (element.kind == ptx::Operand::Kind::name) {
        const auto named = module.globals.find(element.name);
        if (named == module.globals.end() || size != 8)
          reject_line(variable->ptx_line, "cannot take the address of '{}'", element.name);
        value += named->second.first;
      }
      std::memcpy(memory.bytes(address, size), &value, size);
      address += size;
    }
  }
  return globals;
}

void discard(State& s, const Module& module) {
  for (const auto& [name, function] : module.functions)
    s.functions.remove(function);
  for (const uint64_t address : module.allocations)
    s.memory.free(address);
}

CUmodule load(State& s, std::string_view text) {
  auto module = std::make_shared<Module>(Module{&s.current()});
  if (text.starts_with("\177ELF") || text.starts_with("\x50\xED\x55\xBA"))
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the simulator runs PTX, and not cubins or fat binaries");
  if (text.find(".version") == std::string_view::npos)
    fail(CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
  const ptx::Module syntax = ptx::parse(text);
  check_target(syntax, device_model(module->context->device));
  try {
    const Globals globals = define_globals(s, syntax, *module);
    for (const ptx::Function& kernel : syntax.functions) {
      if (!kernel.entry || !kernel.body)
        continue;
      if (module->functions.contains(kernel.name))
        reject_line(kernel.ptx_line, "'{}' is defined twice", kernel.name);
      auto program = std::make_shared<const Program>(assemble(syntax, kernel, globals));
      const Function function{module->context, program, static_cast<int>(syntax.target.sm),
                              default_shared_bytes -
                                  static_cast<int>(program->static_shared_bytes)};
      module->functions[program->name] = s.functions.add(std::make_shared<Function>(function));
    }
  } catch (...) {
    discard(s, *module);
    throw;
  }
  return s.modules.add(module);
}

/// Fills the log that the caller asked for through a pair of options, if it did.
void write_log(std::span<const CUjit_option> options, void** values, CUjit_option buffer_option,
               CUjit_option size_option, std::string_view text) {
  const auto buffer = std::ranges::find(options, buffer_option);
  const auto size = std::ranges::find(options, size_option);
  if (buffer == options.end() || size == options.end())
    return;
  auto* log = static_cast<char*>(values[buffer - options.begin()]);
  void*& capacity = values[size - options.begin()];
  const auto room = static_cast<unsigned>(reinterpret_cast<uintptr_t>(capacity));
  if (!log || room == 0)
    return;
  const size_t length = text.copy(log, room - 1);
  log[length] = 0;
  capacity = reinterpret_cast<void*>(length);
}

template <class Map>
auto named(const Map& map, const char* name) {
  const auto entry = map.find(&deref(name));
  if (entry == map.end())
    fail(CUDA_ERROR_NOT_FOUND, "the module has no '{}'", name);
  return entry->second;
}

int attribute_of(const Function& function, CUfunction_attribute attribute) {
  const Program& program = *function.program;
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    if (const auto& required = program.required_threads)
      return (*required)[0] * (*required)[1] * (*required)[2];
    return std::min(program.max_threads.value_or(max_block_threads), max_block_threads);
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    return program.static_shared_bytes;
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    return program.local_bytes;
  case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    return function.ptx_version;
  case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
    return device_model(function.context->device).sm;
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return function.max_dynamic_shared_bytes;
  case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    return function.carveout;
  default:
    // That includes the number of registers, which only ptxas decides.
    require(attribute >= 0 && attribute < CU_FUNC_ATTRIBUTE_MAX, "there is no such attribute");
    return 0;
  }
}

} // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return guarded([&](State& s) {
    require(module && image, "a pointer argument is null");
    *module = load(s, static_cast<const char*>(image));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  if (count > 0 && (!options || !values))
    return guarded([](State&) { require(false, "the options are null"); });
  const CUresult status = cuModuleLoadData(module, image);
  write_log({options, count}, values, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
            "");
  write_log({options, count}, values, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            status == CUDA_SUCCESS ? std::string_view() : last_fault());
  return status;
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return guarded([&](State& s) {
    require(module && path, "a pointer argument is null");
    const std::ifstream file(path, std::ios::binary);
    if (!file)
      fail(CUDA_ERROR_FILE_NOT_FOUND, "cannot read {}", path);
    std::ostringstream text;
    text << file.rdbuf();
    *module = load(s, text.view());
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return guarded([&](State& s) {
    const std::shared_ptr<Module> module = s.modules.at(handle);
    module->context->drain();
    discard(s, *module);
    s.modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return guarded([&](State& s) { deref(function) = named(s.modules.at(module)->functions, name); });
}

CUresult cuModuleGetGlobal(CUdeviceptr* pointer, size_t* size, CUmodule module, const char* name) {
  return guarded([&](State& s) {
    const auto [address, bytes] = named(s.modules.at(module)->globals, name);
    if (pointer)
      *pointer = address;
    if (size)
      *size = bytes;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return guarded(
      [&](State& s) { deref(value) = attribute_of(*s.functions.at(function), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return guarded([&](State& s) {
    Function& function = *s.functions.at(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      require(value >= -1 && value <= 100, "the carve-out must be a percentage, or -1");
      function.carveout = value;
      return;
    }
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "the attribute cannot be set");
    const int room = device_model(function.context->device).shared_bytes_per_block -
                     static_cast<int>(function.program->static_shared_bytes);
    if (value < 0 || value > room)
      fail(CUDA_ERROR_INVALID_VALUE,
           "{} bytes of dynamic shared memory are wanted, but the device has room for {}", value,
           room);
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference) {
  return guarded([&](State& s) {
    s.functions.at(function);
    require(preference <= CU_FUNC_CACHE_PREFER_EQUAL, "there is no such preference");
  });
}
