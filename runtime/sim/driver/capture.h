// Graphs, and the stream capture that makes them.
#pragma once

#include "runtime/sim/driver/stream.h"

#include <deque>
#include <map>
#include <set>
#include <thread>

namespace serra::sim {

/// The memory of an allocation node. Its address is fixed, and it is usable only from that node to
/// a free.
struct GraphBlock {
  explicit GraphBlock(uint64_t address) : address(address) {}
  GraphBlock(const GraphBlock&) = delete;
  GraphBlock& operator=(const GraphBlock&) = delete;
  ~GraphBlock();

  uint64_t address;
};

struct Graph {
  struct Node {
    std::function<void()> work;
    /// The positions of the nodes that it follows, which were all added before it.
    std::vector<size_t> after;
  };

  /// Its nodes' work in an order that respects every edge, and otherwise puts the last added first.
  std::vector<std::function<void()>> schedule() const;

  Context* context;
  /// A deque, since a node's handle is its address.
  std::deque<Node> nodes;
  std::vector<std::shared_ptr<GraphBlock>> allocated;
  std::set<uint64_t> freed;
};

struct Executable {
  Context* context;
  std::shared_ptr<const Graph> graph;
  /// As it was when the graph was instantiated.
  std::vector<std::function<void()>> schedule;
  bool frees_on_launch;
  Marker last_launch;
};

/// For each stream of a capture, how many of its nodes something follows.
using NodeClock = std::map<const Stream*, size_t>;

struct Capture {
  /// Throws if an earlier error has invalidated it.
  void check() const;
  /// Invalidates it, and throws.
  [[noreturn]] void reject(CUresult status, std::string_view problem);
  void add(Stream& stream, std::function<void()> work);
  /// Whether the origin follows all that the other streams have captured.
  bool joined() const;
  /// Returns its streams to ordinary use.
  void close();

  Stream* origin;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  bool closed = false;
  std::map<Stream*, NodeClock> members;
  /// Members that have been destroyed, whose nodes must still be joined.
  std::vector<std::shared_ptr<Stream>> departed;
  Graph graph;
};

CUgraphNode add_node(CUgraph graph, const CUgraphNode* dependencies, size_t count,
                     std::function<void()> work);

/// For a call that capture would not see, and so may be unsafe: throws if the modes of the captures
/// and of this thread prohibit it.
void check_unsafe_call(std::string_view what);

/// For a call that waits for a stream or asks after it, which no mode allows during its capture.
void check_host_wait(Stream& stream);

/// Frees the memory of an allocation node in stream order. False if the address is no such memory.
bool free_graph_block(Stream& stream, uint64_t address);

} // namespace serra::sim
