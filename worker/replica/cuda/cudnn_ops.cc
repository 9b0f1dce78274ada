#include "worker/replica/cuda/cudnn_ops.h"

namespace shakedown {

std::unique_ptr<Op> make_cudnn_op(Gpu& gpu, const OpSpec& spec) {
  const LayerKind kind = spec.node.kind;
  if (kind == LayerKind::conv2d) return make_cudnn_conv2d(gpu, spec);
  if (kind == LayerKind::lstm) return make_cudnn_lstm(gpu, spec);
  if (kind == LayerKind::attention) return make_cudnn_attention(gpu, spec);
  if (kind == LayerKind::max_pool || kind == LayerKind::avg_pool) return make_cudnn_pool(gpu, spec);
  if (spec.node.is_batch_norm() && spec.graph.cudnn_runs_batch_norm())
    return make_cudnn_batch_norm(gpu, spec);
  return nullptr;
}

}  // namespace shakedown
