// Marks private names that libserra exports only so that its tests can reach them.
#pragma once

#define SERRA_TEST_API __attribute__((visibility("default")))
