// Runs a case's operator into memory of its own.
#pragma once

#include "tools/serra/case.h"

namespace serra::cli {

class Call {
public:
  /// Allocates the results. Floating ones start as NaN and others as a value that is seldom right,
  /// so that a position left unwritten shows. The case must outlive this.
  Call(const Stream& stream, const Case& input);

  /// Queues the forward pass.
  void forward() const;
  /// Queues the backward pass, of a case with an output gradient whose forward pass has run.
  void backward() const;
  /// Queues the first, and then the second if the case has an output gradient.
  void forward_and_backward() const;

  /// out.N and grad.<argument>, on the device.
  NamedTensors results() const;

private:
  Stream stream_;
  const Case& input_;
  Results results_;
  Gradients gradients_;
};

} // namespace serra::cli
