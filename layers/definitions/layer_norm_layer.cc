// The norms whose statistics are those of one sample. As with batch norm, the other results are
// checked against the layer's own statistics.
#include "layers/definitions/definition.h"
#include "layers/kernels/layer_norm.h"

namespace shakedown {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

template <class Message>
double epsilon_of(const Message& spec) {
  return spec.has_epsilon() ? positive("epsilon", spec.epsilon()) : kDefaultEpsilon;
}

void build_layer_norm(NodeBuilder& b) {
  const std::int64_t features = b.source().features();
  b.add_normalisation(features, b.graph.elements(b.source()) / features);
  const bool is_rms = b.layer.has_rms_norm();
  b.node.layer_options =
      NormOptions{epsilon_of(is_rms ? b.layer.rms_norm() : b.layer.layer_norm())};
  if (!is_rms) return;
  b.node.parameters.pop_back();
  b.node.saved.erase(b.node.saved.begin());
}

void build_group_norm(NodeBuilder& b) {
  const std::int64_t features = b.source().features();
  const std::int64_t groups = dimension("groups", b.layer.group_norm().groups());
  if (features % groups != 0)
    throw SpecError("groups", fmt::format("must divide the {} channels", features));
  b.add_normalisation(features, b.graph.batch * groups);
  b.node.layer_options = NormOptions{epsilon_of(b.layer.group_norm()), groups};
}

// Which elements share their statistics: some channels at some neighbouring positions.
class Slabs {
 public:
  explicit Slabs(const LayerView& l)
      : l_(l),
        in_(l.in()),
        groups_(l.node.options<NormOptions>().groups),
        positions_(l.node.is("group_norm") ? in_.per_channel() / l.graph.batch : 1) {}

  double size() const {
    return static_cast<double>(positions_ * in_.count) / static_cast<double>(groups_);
  }
  bool is_centred() const { return l_.ids.saved.size() > 1; }
  Index of(Index channel, Index position) const {
    return position / positions_ * groups_ + channel / (in_.count / groups_);
  }
  Index of(Index element) const { return of(in_.channel_of(element), in_.value_of(element)); }
  double inverse(Index slab) const { return l_.saved(is_centred() ? 1 : 0, slab); }
  double normalised(Index slab, double x) const {
    return (x - (is_centred() ? l_.saved(0, slab) : 0)) * inverse(slab);
  }

  // Of term(channel, element).
  template <class Term>
  Estimate sum(Index slab, Term term) const {
    const Index width = in_.count / groups_;
    return sum_of(positions_ * width, [&](Index i) {
      const Index channel = slab % groups_ * width + i % width;
      return term(channel, in_.element_of(channel, slab / groups_ * positions_ + i / width));
    });
  }

 private:
  const LayerView& l_;
  Channels in_;
  Index groups_;
  Index positions_;
};

Estimate slab_mean(const LayerView& l, Index slab) {
  const Slabs slabs(l);
  return slabs.sum(slab, [&](Index, Index i) { return l.x(i) / slabs.size(); });
}

Estimate slab_inverse_deviation(const LayerView& l, Index slab) {
  const Slabs slabs(l);
  const double mean = slabs.is_centred() ? slab_mean(l, slab).value : 0;
  const Estimate squares =
      slabs.sum(slab, [&](Index, Index i) { return std::pow(l.x(i) - mean, 2); });
  const double inverse =
      1 / std::sqrt(squares.value / slabs.size() + l.node.options<NormOptions>().epsilon);
  return {inverse, inverse * inverse, squares.terms};
}

Estimate slab_output(const LayerView& l, Index element) {
  const Slabs slabs(l);
  const Index c = l.in().channel_of(element);
  return Estimate()
      .add(l.weight(c) * slabs.normalised(slabs.of(element), l.x(element)))
      .add(l.bias(c));
}

Estimate slab_input_gradient(const LayerView& l, Index element) {
  const Slabs slabs(l);
  const Index slab = slabs.of(element);
  const double inverse = slabs.inverse(slab);
  const double own = slabs.normalised(slab, l.x(element));
  const double shift = slabs.is_centred() ? 1 : 0;
  return slabs
      .sum(slab,
           [&](Index c, Index i) {
             return -inverse * l.dy(i) * l.weight(c) *
                    (shift + own * slabs.normalised(slab, l.x(i))) / slabs.size();
           })
      .add(inverse * l.dy(element) * l.weight(l.in().channel_of(element)));
}

Estimate slab_weight_gradient(const LayerView& l, Index channel) {
  const Slabs slabs(l);
  const std::vector<double>& dy = l.dy_channel(channel);
  const std::vector<double>& in = l.x_channel(channel);
  return sum_of(std::ssize(dy),
                [&](Index at) { return dy[at] * slabs.normalised(slabs.of(channel, at), in[at]); });
}

constexpr const char* kRmsNormClass = R"(
class RMSNorm(nn.Module):
    def __init__(self, features, eps=1e-5):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))
        self.eps = eps

    def forward(self, x):
        wide = x.to(self.weight.dtype)
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps) * self.weight).to(x.dtype)

)";

// PyTorch's group norm wants the channels first, and the other two want them last.
std::string call_norm(const PytorchCall& c) {
  const bool grouped = c.node.is("group_norm");
  if (c.node.is_image() == grouped || c.node.shape.size() == 1) return call_module(c);
  return fmt::format("{0}({1}.movedim({2}, {3})).movedim({3}, {2})", c.module, c.x,
                     grouped ? -1 : 1, grouped ? 1 : -1);
}

std::string norm_module(const Graph& /*graph*/, const Node& node) {
  const auto& [epsilon, groups] = node.options<NormOptions>();
  const std::string start = node.is("group_norm") ? fmt::format("nn.GroupNorm({}, ", groups)
                            : node.is("rms_norm") ? "RMSNorm("
                                                  : "nn.LayerNorm(";
  return fmt::format("{}{}{})", start, node.features(),
                     epsilon == kDefaultEpsilon ? "" : fmt::format(", eps={}", epsilon));
}

}  // namespace

LayerDefinitions layer_norm_layer() {
  const Formulas centred{slab_output,
                         slab_input_gradient,
                         {slab_weight_gradient, bias_gradient},
                         {slab_mean, slab_inverse_deviation}};
  return {{.name = "layer_norm",
           .build = build_layer_norm,
           .reference = centred,
           .pytorch = {call_norm, norm_module},
           .reads_back_results = true},
          {.name = "rms_norm",
           .build = build_layer_norm,
           .reference =
               {slab_output, slab_input_gradient, {slab_weight_gradient}, {slab_inverse_deviation}},
           .pytorch = {call_norm, norm_module, kRmsNormClass},
           .reads_back_results = true},
          {"group_norm", build_group_norm, centred, {call_norm, norm_module}}};
}

}  // namespace shakedown
