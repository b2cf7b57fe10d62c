//! What one layer computes. A model is a list of these, and its weights, its memory and a step's
//! cost all derive from that list.

use super::rope::RopeSpec;
use crate::base::math::Activation;

#[derive(Clone, Debug, PartialEq)]
pub struct LayerSpec {
    pub mixer: MixerSpec,
    pub feed_forward: FeedForwardSpec,
    pub activation: Activation,
    /// Each branch is normed on its way out as well as in, and the layer ends with a learned factor.
    pub has_post_norms: bool,
    /// What each branch is multiplied by before it joins the hidden state.
    pub residual_scale: f32,
    /// The width of the token's embedding for this layer alone, which a third branch reads.
    pub embedding_width: Option<usize>,
}

/// The token mixer: the one part of a layer through which a token sees earlier ones.
#[derive(Clone, Debug, PartialEq)]
pub enum MixerSpec {
    Attention(AttentionSpec),
    DeltaNet(DeltaNetSpec),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionSpec {
    pub query_heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// What the product of a query and a key is multiplied by.
    pub scale: f32,
    pub rope: Option<RopeSpec>,
    /// How many positions a token sees, its own included.
    pub window: Option<usize>,
    pub kv: KvSource,
    /// An RMS norm on each query head and each key head.
    pub has_head_norms: bool,
    /// An RMS norm with no weight on each value head.
    pub has_value_norm: bool,
    /// Each query head comes with a gate, whose sigmoid multiplies that head's result.
    pub is_gated: bool,
    pub has_qkv_biases: bool,
    pub has_output_bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KvSource {
    Own,
    /// The keys' projection gives the values too.
    KeysAsValues,
    /// It reads the KV cache of this earlier layer, and stores nothing.
    Layer(usize),
}

/// A gated delta net: a short causal convolution, and then a recurrence on one matrix for each head.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaNetSpec {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// How many positions the convolution reads.
    pub kernel: usize,
    /// The value heads take the key heads in turn, as in GGUF. Otherwise neighbours share one.
    pub key_heads_cycle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeedForwardSpec {
    Mlp {
        width: usize,
    },
    Experts(ExpertsSpec),
    /// Side by side, each with norms of its own.
    Both {
        width: usize,
        experts: ExpertsSpec,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExpertsSpec {
    pub count: usize,
    /// How many the router picks for each token.
    pub used: usize,
    pub width: usize,
    /// The picked experts' weights are scaled to sum to 1.
    pub normalises: bool,
    /// Of one more expert, which every token uses. The router's last output gates it.
    pub shared_width: Option<usize>,
}

impl LayerSpec {
    pub fn attention(&self) -> Option<&AttentionSpec> {
        if let MixerSpec::Attention(attention) = &self.mixer { Some(attention) } else { None }
    }

    pub fn experts(&self) -> Option<ExpertsSpec> {
        match self.feed_forward {
            FeedForwardSpec::Mlp { .. } => None,
            FeedForwardSpec::Experts(experts) | FeedForwardSpec::Both { experts, .. } => {
                Some(experts)
            }
        }
    }

    /// The earlier layer whose state it reads, in place of keeping one.
    pub fn state_source(&self) -> Option<usize> {
        if let KvSource::Layer(source) = self.attention()?.kv { Some(source) } else { None }
    }
}

impl AttentionSpec {
    /// Query heads for each KV head.
    pub fn sharing(&self) -> usize {
        self.query_heads / self.kv_heads
    }

    pub fn stores_kv(&self) -> bool {
        !matches!(self.kv, KvSource::Layer(_))
    }

    /// In a row of projected heads, where the values start. The keys follow the queries.
    pub fn first_value_head(&self) -> usize {
        self.query_heads + if self.kv == KvSource::Own { self.kv_heads } else { 0 }
    }

    /// How many heads a projected row has.
    pub fn projected_heads(&self) -> usize {
        self.first_value_head() + if self.stores_kv() { self.kv_heads } else { 0 }
    }

    /// The first position that a token at `position` sees.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

impl DeltaNetSpec {
    /// Of the convolution: the queries, the keys and the values.
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim
    }

    /// The channels, and then each value head's rate of writing, and each one's rate of decay.
    pub fn input_width(&self) -> usize {
        self.channels() + 2 * self.value_heads
    }

    pub fn output_width(&self) -> usize {
        self.value_heads * self.value_dim
    }

    pub fn key_head_of(&self, value_head: usize) -> usize {
        if self.key_heads_cycle {
            value_head % self.key_heads
        } else {
            value_head / (self.value_heads / self.key_heads)
        }
    }
}

impl ExpertsSpec {
    pub fn router_outputs(&self) -> usize {
        self.count + usize::from(self.shared_width.is_some())
    }
}
