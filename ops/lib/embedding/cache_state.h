// The cache as part of the tables' saved state.
//
// A cache in the tables' own precision changes no result, so flushing it loses nothing. In another
// precision its rows hold values that the tables cannot, and training resumes exactly only with
// them.
#pragma once

#include "ops/lib/embedding/storage.h"

namespace serra::ops::embedding {

/// Views, by their names in a file. Empty unless there is a cache of another precision.
std::map<std::string, Tensor> cache_views(const Lookup& lookup, const Tensor& stamps,
                                          const Tensor& prefetches);

/// Throws ArgumentError unless each slot of a saved cache is empty, or has the place of its row.
void check_saved_cache(const std::map<std::string, Tensor>& saved,
                       const std::vector<TableShape>& shapes, const std::vector<Place>& places);

} // namespace serra::ops::embedding
