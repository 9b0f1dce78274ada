#pragma once

#include "tests/support/reference.h"

namespace shakedown {

// A fused step must give every digest that a step stage by stage gives.
void expect_fusing_changes_no_digest(TestDevice& subject, const pb::Train& train);
// In models with every kind of fusion and in all layer_cases(), with these assignments.
void expect_fusing_changes_no_digest(TestDevice& subject,
                                     const std::vector<std::string>& assignments);

// A kernel's second store lands on its first. The digest must be that of the memory, and not that
// of what the kernel meant to store.
void expect_a_stray_store_to_be_read_back(TestDevice& subject);

// Every way in which a batch norm can be fused, and two in which it cannot.
inline constexpr const char* kFusedModel =
    "input: [8, 6, 5], batch: 3, layers: [batch_norm, relu, "
    "{conv2d: {out: 16, kernel: 1}}, batch_norm, {name: forked, relu: {}}, "
    "{conv2d: {out: 16, kernel: 3, padding: 1}}, {name: a, batch_norm: {}}, "
    "{add: {}, from: [a, forked]}, {name: joined, relu: {}}, "
    "{conv2d: {out: 16, kernel: 1}}, {name: b, batch_norm: {}}, "
    "{conv2d: {out: 16, kernel: 1}, from: joined}, {name: c, batch_norm: {}}, "
    "{add: {}, from: [b, c]}, {name: thrice, relu: {}}, "
    "{name: d, batch_norm: {}}, {name: e, relu: {}}, {add: {}, from: [d, e, thrice, thrice]}, "
    "{name: f, batch_norm: {}}, {add: {}, from: [f, f]}, relu]";

}  // namespace shakedown
