// Capturing streams into graphs, building graphs node by node, and launching them.

#include "runtime/sim/driver/state.h"

#include <algorithm>
#include <queue>

using namespace serra::sim;

namespace {

thread_local constinit CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void require_mode(CUstreamCaptureMode mode) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "there is no such capture mode");
}

} // namespace

namespace serra::sim {

GraphBlock::~GraphBlock() {
  state().graph_blocks.erase(address);
  state().memory.free(address);
}

std::vector<std::function<void()>> Graph::schedule() const {
  std::vector<size_t> awaited(nodes.size());
  std::vector<std::vector<size_t>> followers(nodes.size());
  std::priority_queue<size_t> ready;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (const size_t earlier : nodes[node].after)
      followers[earlier].push_back(node);
    awaited[node] = nodes[node].after.size();
    if (awaited[node] == 0)
      ready.push(node);
  }
  std::vector<std::function<void()>> order;
  while (!ready.empty()) {
    const size_t node = ready.top();
    ready.pop();
    order.push_back(nodes[node].work);
    for (const size_t follower : followers[node])
      if (--awaited[follower] == 0)
        ready.push(follower);
  }
  return order;
}

CUgraphNode add_node(CUgraph graph, const CUgraphNode* dependencies, size_t count,
                     std::function<void()> work) {
  std::deque<Graph::Node>& nodes = state().graphs.at(graph, CUDA_ERROR_INVALID_VALUE)->nodes;
  const auto handle_of = [](Graph::Node& node) { return reinterpret_cast<CUgraphNode>(&node); };
  std::vector<size_t> after;
  for (CUgraphNode dependency : std::span(count ? &deref(dependencies) : nullptr, count)) {
    const auto found = std::ranges::find(nodes.rbegin(), nodes.rend(), dependency, handle_of);
    require(found != nodes.rend(), "a dependency is not a node of the graph");
    const size_t position = nodes.rend() - found - 1;
    require(std::ranges::find(after, position) == after.end(), "a dependency is repeated");
    after.push_back(position);
  }
  return handle_of(nodes.emplace_back(std::move(work), std::move(after)));
}

void Capture::check() const {
  if (invalidated)
    fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has invalidated the capture");
}

void Capture::reject(CUresult status, std::string_view problem) {
  invalidated = true;
  fail(status, "{}", problem);
}

void Capture::add(Stream& stream, std::function<void()> work) {
  check();
  const size_t count = graph.nodes.size();
  graph.nodes.push_back({std::move(work), count ? std::vector{count - 1} : std::vector<size_t>()});
  ++members[&stream][&stream];
}

bool Capture::joined() const {
  NodeClock seen = members.at(origin);
  return std::ranges::all_of(members, [&](const auto& member) {
    const auto own = member.second.find(member.first);
    return own == member.second.end() || own->second == seen[member.first];
  });
}

void Capture::close() {
  closed = true;
  for (const auto& [stream, clock] : std::exchange(members, {}))
    stream->capture = nullptr;
  std::erase_if(state().captures, [&](const auto& capture) { return capture.get() == this; });
}

void check_unsafe_call(std::string_view what) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return;
  for (const auto& capture : state().captures)
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode)
      capture->reject(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      fmt::format("{} is not allowed while a stream is capturing", what));
}

void check_host_wait(Stream& stream) {
  if (stream.capture)
    stream.capture->reject(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "the host cannot wait for a stream that is capturing");
  check_unsafe_call("waiting for a stream");
}

bool free_graph_block(Stream& stream, uint64_t address) {
  State& s = state();
  const auto found = s.graph_blocks.find(address);
  if (found == s.graph_blocks.end())
    return false;
  const auto retire = [&s, block = found->second.lock()] {
    s.memory.find(block->address)->ready = false;
  };
  if (stream.capture)
    require(stream.capture->graph.freed.insert(address).second, "the graph frees it already");
  else
    require(s.live_graph_blocks.erase(address),
            "its graph has not allocated it since its last free");
  stream.submit({.work = retire, .survives_fault = true});
  return true;
}

} // namespace serra::sim

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return guarded([&](State&) {
    require_mode(deref(mode));
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(handle);
    require_mode(mode);
    if (stream.is_legacy())
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot capture");
    if (stream.capture)
      fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture =
        s.captures.emplace_back(std::make_shared<Capture>(Capture{.origin = &stream,
                                                                  .mode = mode,
                                                                  .members = {{&stream, {}}},
                                                                  .graph = {&stream.context()}}));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return guarded([&](State& s) {
    const Stream& stream = s.stream(handle);
    if (stream.implicit_capture())
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    deref(status) = !stream.capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                    : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return guarded([&](State& s) {
    const Stream& stream = s.stream(handle);
    deref(graph) = nullptr;
    const std::shared_ptr<Capture> capture = stream.capture;
    if (!capture)
      fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != &stream)
      capture->reject(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != std::this_thread::get_id())
      fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread");
    const bool joined = capture->joined();
    capture->close();
    capture->check();
    if (!joined)
      fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the stream has not waited for all that it forked");
    *graph = s.graphs.add(std::make_shared<Graph>(std::move(capture->graph)));
  });
}

CUresult cuGraphCreate(CUgraph* handle, unsigned flags) {
  return guarded([&](State& s) {
    require(flags == 0, "a graph takes no flags");
    deref(handle) = s.graphs.add(std::make_shared<Graph>(&s.current()));
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return guarded([&](State& s) {
    s.graphs.at(handle, CUDA_ERROR_INVALID_VALUE);
    s.graphs.remove(handle);
  });
}

CUresult cuGraphInstantiate(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  return guarded([&](State& s) {
    Context& context = s.current();
    const std::shared_ptr<Graph>& graph = s.graphs.at(graph_handle, CUDA_ERROR_INVALID_VALUE);
    if (flags & ~uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                          CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY})
      fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator launches graphs only from the host");
    if (graph.use_count() > 1 && !(graph->allocated.empty() && graph->freed.empty()))
      fail(CUDA_ERROR_NOT_SUPPORTED, "a graph that allocates or frees can have one executable");
    const bool frees = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    deref(handle) =
        s.executables.add(std::make_shared<Executable>(&context, graph, graph->schedule(), frees));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return guarded([&](State& s) {
    s.executables.at(handle, CUDA_ERROR_INVALID_VALUE);
    s.executables.remove(handle);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return guarded([&](State& s) {
    Stream& stream = s.stream(stream_handle);
    Executable& executable = *s.executables.at(handle, CUDA_ERROR_INVALID_VALUE);
    const Graph& graph = *executable.graph;
    if (stream.capture)
      stream.capture->reject(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             "the launch of a graph cannot be captured");
    for (const auto& block : graph.allocated)
      require(executable.frees_on_launch || !s.live_graph_blocks.contains(block->address),
              "memory that the graph's last launch allocated has not been freed");
    const auto run = [nodes = executable.schedule] {
      for (const auto& node : nodes)
        node();
    };
    stream.submit({.work = run, .after = {executable.last_launch}});
    executable.last_launch = stream.end();
    for (const auto& block : graph.allocated)
      s.live_graph_blocks[block->address] = block;
    for (const uint64_t address : graph.freed)
      s.live_graph_blocks.erase(address);
  });
}
