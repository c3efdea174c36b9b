// A FECAN block's parameters and packed weights. Names follow the reference in sr_kernels/ops/hfem.
//
//   shuffle_attention_gates_fwd   the attention's gates, from the statistics
//   hfem_esa_fwd                  norm, attention and X                          x0 -> X
//   separable_conv_fwd            the branches' separable and gate convolutions  X -> filtered, gate
//   hfem_merge_fwd                Y, the rest of MLSKA, RCC and the skip         x0, filtered, gate -> x1
//   gated_ffn_fwd                 norm, SGFF and the skip                        x1 -> x2
//   hfem_fcb_fwd                  FCB, the skip, the next block's statistics     x2, x0 -> out
#pragma once

#include "ops/gated_ffn.cuh"
#include "ops/hfem_entry.cuh"
#include "ops/lska.cuh"
#include "ops/shuffle_attention.cuh"

constexpr int kBranches = count_branches<BRANCHES>(), kBranchChannels = CHANNELS / kBranches;

struct HfemParameters {
  Layer norm1;
  struct {
    Layer proj_in;
    AttentionParameters attention;
    Layer proj_out;
  } esa;
  struct {
    struct {
      LskaParameters lska;
      Layer gate;
    } branches[kBranches];
    Layer mix, proj_out;
  } mlska;
  Layer rcc, norm2;
  GatedFfnParameters sgff;
  Layer fcb;
};

struct EsaWeights {
  LayerNorm<CHANNELS> norm;
  // The channel shuffle is a second product, with the weight's rows permuted.
  Linear<CHANNELS, CHANNELS> proj_in, shuffled_proj_in;
  Linear<CHANNELS, CHANNELS, true> x;
  Linear<CHANNELS, CHANNELS> y;

  // attention(t) * t + t, for t = proj_in(n).
  DEVICE Pixels<CHANNELS, kRowsPerWarp> apply_attention(const Pixels<CHANNELS, kRowsPerWarp>& n,
                                                        const Gates<CHANNELS>& gates) const {
    return collect_chunks<CHANNELS, kRowsPerWarp>([&](int chunk) {
      const auto shuffled = shuffled_proj_in.apply(n, chunk);
      auto sums = proj_in.apply(n, chunk);
      UNROLL(half, 2) {
        const float4 g = load_read_only(
            reinterpret_cast<const float4*>(gates.get_address(2 * get_quad_lane()) + 16 * chunk + 8 * half));
        UNROLL(row, kRowsPerWarp) {
          const float4 h = shuffled.halves[row][half];
          float4& t = sums.halves[row][half];
          t = {apply_gate(h.x, g.x, g.y) * t.x + t.x, apply_gate(h.y, g.z, g.w) * t.y + t.y,
               apply_gate(h.z, g.x, g.y) * t.z + t.z, apply_gate(h.w, g.z, g.w) * t.w + t.w};
        }
      }
      return sums;
    });
  }
};

struct MergeWeights {
  Linear<CHANNELS, CHANNELS, false, kBranches> branch_mix;
  Linear<CHANNELS, CHANNELS> mix, proj_out;  // proj_out has RCC's bias too
  Depthwise<CHANNELS> rcc;
};

struct HfemWeights {
  EntryWeights* entry;
  EsaWeights* esa;
  SeparableWeights* separable;
  MergeWeights* merge;
  LayerNorm<CHANNELS>* ffn_norm;
  GatedFfnWeights<CHANNELS, CHANNELS>* ffn;
  Depthwise<CHANNELS>* fcb;
};
EXPORT(entry_bytes, sizeof(EntryWeights));
EXPORT(esa_bytes, sizeof(EsaWeights));
EXPORT(separable_bytes, CHANNELS * sizeof(SeparableWeights));
EXPORT(merge_bytes, sizeof(MergeWeights));
EXPORT(ffn_norm_bytes, sizeof(LayerNorm<CHANNELS>));
EXPORT(ffn_bytes, sizeof(GatedFfnWeights<CHANNELS, CHANNELS>));
EXPORT(fcb_bytes, sizeof(Depthwise<CHANNELS>));

DEVICE void pack_hfem(Scheduler& scheduler, const HfemWeights& weights, const HfemParameters& layers,
                      const Size& size) {
  const Layer& proj_in = layers.esa.proj_in;
  weights.entry->pack_layers(scheduler, layers.norm1, proj_in);
  weights.esa->norm.pack_layer(scheduler, layers.norm1);
  weights.esa->proj_in.pack_layer(scheduler, proj_in);
  weights.esa->shuffled_proj_in.pack_from(
      scheduler,
      [&](int output, int input) {
        return kHalf * proj_in.weight[get_shuffle_source(output, CHANNELS) * CHANNELS + input];
      },
      [&](int output) { return kHalf * proj_in.bias[get_shuffle_source(output, CHANNELS)]; });
  weights.esa->x.pack_layer(scheduler, layers.esa.proj_out, kHalf);
  weights.esa->y.pack_layer(scheduler, layers.esa.proj_out, kHalf, CHANNELS);

  const auto& mlska = layers.mlska;
  for_each_branch<BRANCHES>([&](auto shape, int branch) {
    SeparableWeights* const first = weights.separable + branch * kBranchChannels;
    pack_separable<decltype(shape)>(scheduler, first, mlska.branches[branch].lska, kBranchChannels, size);
    pack_gate<decltype(shape)::kSize>(scheduler, first, mlska.branches[branch].gate, kBranchChannels);
  });
  const auto get_mix = [&](int channel) { return mlska.branches[channel / kBranchChannels].lska.mix; };
  weights.merge->branch_mix.pack_from(
      scheduler,
      [&](int output, int input) {
        if (output / kBranchChannels != input / kBranchChannels) return 0.f;
        return get_mix(output).weight[output % kBranchChannels * kBranchChannels + input % kBranchChannels];
      },
      [&](int output) { return get_mix(output).bias[output % kBranchChannels]; });
  weights.merge->mix.pack_layer(scheduler, mlska.mix, kHalf);
  weights.merge->proj_out.pack_from(
      scheduler, [&](int output, int input) { return mlska.proj_out.weight[output * CHANNELS + input]; },
      [&](int output) { return mlska.proj_out.bias[output] + layers.rcc.bias[output]; });
  weights.merge->rcc.pack_layer(scheduler, layers.rcc);

  weights.ffn_norm->pack_layer(scheduler, layers.norm2);
  weights.ffn->pack_layers(scheduler, layers.sgff);
  weights.fcb->pack_layer(scheduler, layers.fcb);
}
