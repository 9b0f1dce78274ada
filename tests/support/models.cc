#include "tests/support/models.h"

#include "workloads/spec/load.h"

namespace shakedown {
namespace {

// A layer with parameters comes first, so that those after it must produce an input gradient.
LayerCase on_image(const std::string& name, int channels, const std::string& layers) {
  return {name, "input: [3, 9, 7], batch: 3, layers: [{name: first, conv2d: {out: " +
                    std::to_string(channels) + ", kernel: 1}}, " + layers + "]"};
}

LayerCase on_features(const std::string& name, int features, const std::string& layers) {
  return {name, "input: [6], batch: 8, layers: [{name: first, linear: {out: " +
                    std::to_string(features) + "}}, " + layers + "]"};
}

LayerCase on_sequence(const std::string& name, const std::string& layers) {
  return {name,
          "input: [7, 6], batch: 3, layers: [{name: first, linear: {out: 9}}, " + layers + "]"};
}

}  // namespace

pb::Train train_of(const std::string& fields, const std::vector<std::string>& assignments) {
  return load_text("train: {" + fields + "}", "test.yaml", assignments).workloads[0].spec.train();
}

pb::Train library_train(const std::string& name, const std::vector<std::string>& assignments) {
  return load(name, assignments).workloads[0].spec.train();
}

std::vector<LayerCase> fp8_cases() {
  return {{"fp8_padded",
           "input: [7, 16], batch: 3, precision: fp8, layers: [{linear: {out: 48}}, {linear: {out: "
           "32, bias: false}}, {linear: {out: 5}}]"},
          {"fp8_llama",
           "input: [136, 80], batch: 2, precision: fp8, layers: [{llama: {layers: 1, heads: 5, "
           "kv_heads: 1, feedforward: 16}}]"}};
}

std::vector<LayerCase> layer_cases() {
  return {
      on_image("conv", 16, "{conv2d: {out: 8, kernel: 3, padding: 1}}"),
      on_image("conv_strided", 5,
               "{conv2d: {out: 7, kernel: [3, 2], stride: [2, 3], padding: [2, 0], bias: false}}"),
      on_image("conv_skipping", 19, "{conv2d: {out: 4, kernel: 1, stride: 2}}"),
      on_image("conv_grouped", 36, "{conv2d: {out: 6, kernel: 3, groups: 2}}"),
      on_image("conv_depthwise", 8, "{conv2d: {out: 8, kernel: 3, padding: 1, groups: 8}}"),
      on_image("batch_norm", 16, "batch_norm"),
      on_image("batch_norm_odd", 5, "batch_norm"),
      on_image("batch_norm_pooled", 32, "global_avg_pool, batch_norm"),
      {"batch_norm_first", "input: [8, 5, 4], batch: 4, layers: [batch_norm]"},
      on_features("batch_norm_features", 24, "batch_norm"),
      on_image("max_pool", 8, "{max_pool: {kernel: 2}}"),
      on_image("max_pool_overlapping", 5, "{max_pool: {kernel: 3, stride: 2, padding: 1}}"),
      on_image("avg_pool", 8, "{avg_pool: {kernel: 2}}"),
      on_image("avg_pool_overlapping", 5, "{avg_pool: {kernel: [3, 2], stride: 1, padding: 1}}"),
      on_image("global_avg_pool", 5, "global_avg_pool"),
      on_image("relu", 8, "relu"),
      on_image("relu_odd", 5, "relu"),
      on_image("tanh", 8, "tanh"),
      on_image("add", 5, "{name: a, tanh: {}}, {add: {}, from: [a, first, a]}"),
      on_features("add_input", 6, "{add: {}, from: [input, first]}"),
      on_image("flatten", 5, "flatten, {linear: {out: 4}}"),
      on_features("linear", 16, "{linear: {out: 32}}, {linear: {out: 1, bias: false}}"),
      {"linear_sequence",
       "input: [5, 6], batch: 2, layers: [{linear: {out: 7}}, {linear: {out: 3}}]"},
      on_image("sigmoid", 5, "sigmoid"),
      on_image("gelu", 8, "gelu"),
      on_image("mish", 5, "mish"),
      on_image("softmax_channels", 5, "softmax"),
      on_features("softmax", 75, "softmax"),
      on_image("layer_norm_channels", 5, "layer_norm"),
      on_features("layer_norm", 75, "layer_norm"),
      {"layer_norm_first", "input: [5, 6], batch: 2, layers: [layer_norm]"},
      on_image("dropout", 5, "{dropout: {p: 0.3}}"),
      on_image("mul", 5, "{name: a, tanh: {}}, {mul: {}, from: [a, first, a]}"),
      on_image("mul_gate", 5,
               "global_avg_pool, {name: gate, sigmoid: {}}, {mul: {}, from: [gate, first]}"),
      on_features("mul_input", 6, "{mul: {}, from: [input, first]}"),
      on_image("concat", 5,
               "{name: a, conv2d: {out: 2, kernel: 1}}, {concat: {}, from: [a, input, first]}"),
      on_sequence("concat_sequence", "{concat: {}, from: [first, input, first]}"),
      {"embedding", "input: [9], batch: 3, layers: [{embedding: {count: 11, out: 37}}]"},
      on_sequence("attention", "{attention: {heads: 3}}"),
      on_sequence("attention_causal", "{attention: {heads: 1, causal: true}}"),
      {"attention_fused",
       "input: [37, 32], batch: 2, layers: [{attention: {heads: 2, causal: true}}]"},
      {"transformer",
       "input: [5, 16], batch: 2, layers: [{transformer: {layers: 2, heads: 2, feedforward: 24}}]"},
      on_sequence("attention_grouped",
                  "{linear: {out: 24}}, {attention: {heads: 4, kv_heads: 2, rotary: true, causal: "
                  "true, window: 3, bias: false}}"),
      on_sequence("attention_dropout", "{attention: {heads: 3, dropout: 0.25, scale: 0.3}}"),
      {"attention_across",
       "input: [21, 32], batch: 2, layers: [{name: memory, input: {shape: [13, 5]}}, {attention: "
       "{heads: 2, kv_heads: 1, rotary: true}, from: [input, memory]}]"},
      {"attention_apart",
       "input: [19, 32], batch: 2, layers: [{name: q, linear: {out: 64}}, {name: v, linear: {out: "
       "32}, from: input}, {dot_product_attention: {heads: 4, kv_heads: 2, causal: true, window: "
       "9}, from: [q, input, v]}]"},
      on_sequence("rotary",
                  "{linear: {out: 30}}, {rotary: {depth: 6, heads: 2, frequencies: [1, 0.3, 0]}}"),
      on_features("rms_norm", 75, "{rms_norm: {epsilon: 0.5}}"),
      on_image("rms_norm_channels", 8, "rms_norm"),
      on_image("group_norm", 6, "{group_norm: {groups: 2}}"),
      on_sequence("group_norm_sequence", "{group_norm: {groups: 3, epsilon: 0.1}}"),
      on_features("gelu_tanh", 24,
                  "{gelu: {tanh: true}}, {dropout: {p: 0.3, whole_samples: true}}"),
      on_features("swiglu", 9,
                  "{swiglu: {hidden: 5}}, {name: a, linear: {out: 16}}, {linear: {out: 16}, from: "
                  "first}, {name: b, tanh: {}}, {gated_silu: {}, from: [a, b]}"),
      on_sequence("experts", "{experts: {count: 5, top: 2, hidden: 7, normalize: false}}"),
      {"experts_idle", "input: [16], batch: 3, layers: [{experts: {count: 9, top: 2, hidden: 8}}]"},
      {"llama",
       "input: [9, 32], batch: 2, layers: [{llama: {layers: 1, heads: 2, kv_heads: 1, feedforward: "
       "48}}]"},
      {"vocabulary",
       "input: [9], batch: 3, loss: cross_entropy, layers: [{embedding: {count: 4, out: 16}}, "
       "rms_norm, {linear: {out: 304, bias: false}}]"},
      on_sequence("lstm", "{lstm: {hidden: 8}}"),
      on_sequence("lstm_bidirectional", "{lstm: {hidden: 5, bidirectional: true}}"),
      on_sequence("lstm_stacked", "{lstm: {hidden: 6, layers: 3}}"),
      {"lstm_first",
       "input: [4, 16], batch: 2, layers: [{lstm: {hidden: 16, layers: 2, bidirectional: true}}]"},
      on_image("conv_dilated", 8,
               "{conv2d: {out: 8, kernel: [3, 2], stride: [2, 1], padding: 2, dilation: [2, 3]}}"),
      on_image("log_softmax_channels", 5, "log_softmax"),
      on_features("log_softmax", 75, "log_softmax"),
      on_features("curves", 40,
                  "{scale: {by: 4, plus: 1}}, {name: wide, leaky_relu: {slope: 0.7}}, "
                  "{name: a, relu6: {}}, {name: b, elu: {}, from: [wide]}, "
                  "{name: c, silu: {}, from: [wide]}, {name: d, hardsigmoid: {}, from: [wide]}, "
                  "{name: e, hardswish: {}, from: [wide]}, {concat: {}, from: [a, b, c, d, e]}"),
      on_image("moves", 4,
               "{reshape: {shape: [2, 2, 9, 1, 7]}}, {expand: {shape: [2, 2, 9, 3, 7]}}, "
               "{permute: {order: [4, 0, 3, 1, 2]}}, {slice: {axis: 4, start: 2, length: 5}}, "
               "{reshape: {shape: [14, 6, 5]}}, {permute: {order: [2, 0, 1]}}, batch_norm"),
      on_image("layouts", 8,
               "{reshape: {shape: [8, 9, 7]}, layout: nchw}, {conv2d: {out: 4, kernel: 3}}, tanh, "
               "batch_norm, {max_pool: {kernel: 2}}, {permute: {order: [1, 2, 0]}, layout: plain}, "
               "{linear: {out: 6}}, layer_norm, softmax"),
      on_image("parameter", 5,
               "{name: p, parameter: {shape: [5, 9, 7]}}, {mul: {}, from: [first, p]}"),
      on_sequence("inputs",
                  "{name: ids, input: {shape: [7]}}, {name: e, embedding: {count: 5, out: 9}}, "
                  "{name: more, input: {shape: [7, 9]}}, {add: {}, from: [first, e, more]}"),
      on_image(
          "opaque", 5,
          "{opaque: {shape: [4, 8, 9], buffers: [{name: running, shape: 3}], parameters: [{name: "
          "few, shape: [2, 3]}, {name: many, shape: 700}]}, from: [first, input]}"),
      on_image(
          "shared", 8,
          "{name: c, conv2d: {out: 8, kernel: 3, padding: 1}}, tanh, {name: n, batch_norm: {}}, "
          "{name: d, conv2d: {out: 8, kernel: 3, stride: 2}, weights: c}, tanh, "
          "{batch_norm: {}, weights: n}, {conv2d: {out: 8, kernel: 3, bias: false}, weights: d}"),
      on_sequence("shared_lstm", "{name: l, lstm: {hidden: 9}}, {lstm: {hidden: 9}, weights: l}"),
      {"tied",
       "input: [9], batch: 3, layers: [{name: e, embedding: {count: 11, out: 8}}, tanh, "
       "{linear: {out: 11}, weights: e}]"},
      {"cross_entropy", "input: [6], batch: 8, loss: cross_entropy, layers: [{linear: {out: 75}}]"},
      {"cross_entropy_sequence",
       "input: [5, 6], batch: 2, loss: cross_entropy, layers: [{linear: {out: 7}}]"},
      {"cross_entropy_pixels",
       "input: [3, 5, 4], batch: 2, loss: cross_entropy, layers: [{conv2d: {out: 7, kernel: 1}}]"},
  };
}

}  // namespace shakedown
