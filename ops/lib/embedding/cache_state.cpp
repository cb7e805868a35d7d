#include "ops/lib/embedding/cache_state.h"

#include <algorithm>

namespace serra::ops::embedding {

std::map<std::string, Tensor> cache_views(const Lookup& lookup, const Tensor& stamps,
                                          const Tensor& prefetches) {
  if (lookup.cache.empty() || lookup.cache[0].dtype() == lookup.weights.dtype())
    return {};
  return {{"cache.rows", lookup.cache[0]},
          {"cache.tags", lookup.cache[1]},
          {"cache.homes", lookup.cache[2]},
          {"cache.stamps", stamps},
          {"cache.prefetches", prefetches}};
}

void check_saved_cache(const std::map<std::string, Tensor>& saved,
                       const std::vector<TableShape>& shapes, const std::vector<Place>& places) {
  const std::vector<i64> ids = saved.at("cache.tags").to_vector<i64>();
  const std::vector<i64> homes = saved.at("cache.homes").to_vector<i64>();
  for (std::size_t slot = 0; slot < ids.size(); ++slot) {
    const i64 id = ids[slot], *home = &homes[slot * Home::count];
    bool sound = id == -1 && home[Home::dirty] == 0;
    if (id >= 0) {
      const auto place = std::ranges::upper_bound(places, id, {}, &Place::first_id) - 1;
      const auto [rows, width] = shapes[place - places.begin()];
      const i64 row = id - place->first_id;
      sound = row < rows && home[Home::start] == place->start + row * place->pitch &&
              home[Home::width] == width;
    }
    if (!sound)
      fail("slot {} of its cache is not a row of the tables", slot);
  }
}

} // namespace serra::ops::embedding
