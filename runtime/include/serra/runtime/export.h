// Marks the names that libserra exports.
#pragma once

#define SERRA_API __attribute__((visibility("default")))
