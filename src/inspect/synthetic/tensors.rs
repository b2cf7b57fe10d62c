//! The tensors that llama.cpp's converter would write for a config.

use crate::weights::config::Config;
use crate::weights::layer_spec::{
    AttentionSpec, DeltaNetSpec, FeedForwardSpec, KvSource, LayerSpec, MixerSpec,
};

pub struct Tensor {
    /// In GGUF, without its layer.
    pub name: &'static str,
    pub layer: Option<usize>,
    pub shape: Vec<usize>,
}

type Named = (&'static str, Vec<usize>);

pub fn of(config: &Config) -> Vec<Tensor> {
    let (hidden, vocab) = (config.hidden_size, config.vocab_size);
    let mut outer =
        vec![("token_embd.weight", vec![vocab, hidden]), ("output_norm.weight", vec![hidden])];
    if !config.tied_embeddings {
        outer.push(("output.weight", vec![vocab, hidden]));
    }
    let last = &config.layers[config.layers.len() - 1];
    if let Some(attention) = last.attention().filter(|_| last.has_post_norms) {
        outer.push(("rope_freqs.weight", vec![attention.head_dim / 2]));
    }
    if let Some(width) = last.embedding_width {
        let of_all = config.layers.len() * width;
        outer.push(("per_layer_token_embd.weight", vec![vocab, of_all]));
        outer.push(("per_layer_model_proj.weight", vec![of_all, hidden]));
        outer.push(("per_layer_proj_norm.weight", vec![width]));
    }
    let mut tensors: Vec<Tensor> =
        outer.into_iter().map(|(name, shape)| Tensor { name, layer: None, shape }).collect();
    for (index, layer) in config.layers.iter().enumerate() {
        let own = of_layer(config, layer).into_iter();
        tensors.extend(own.map(|(name, shape)| Tensor { name, layer: Some(index), shape }));
    }
    tensors
}

fn of_layer(config: &Config, layer: &LayerSpec) -> Vec<Named> {
    let hidden = config.hidden_size;
    let mut tensors = match &layer.mixer {
        MixerSpec::Attention(spec) => of_attention(spec, hidden),
        MixerSpec::DeltaNet(spec) => of_delta_net(spec, hidden),
    };
    let norms: &[&str] = match config.architecture.gguf_name {
        "gemma4" => &["post_attention_norm.weight", "ffn_norm.weight", "post_ffw_norm.weight"],
        "qwen35" | "qwen35moe" => &["post_attention_norm.weight"],
        _ => &["ffn_norm.weight"],
    };
    tensors.extend(["attn_norm.weight"].iter().chain(norms).map(|&name| (name, vec![hidden])));
    if let FeedForwardSpec::Mlp { width } = layer.feed_forward {
        tensors
            .extend(["ffn_gate.weight", "ffn_up.weight"].map(|name| (name, vec![width, hidden])));
        tensors.push(("ffn_down.weight", vec![hidden, width]));
    }
    if let Some(experts) = layer.experts() {
        let (count, width) = (experts.count, experts.width);
        tensors.push(("ffn_gate_inp.weight", vec![count, hidden]));
        tensors.extend(
            ["ffn_gate_exps.weight", "ffn_up_exps.weight"]
                .map(|name| (name, vec![count, width, hidden])),
        );
        tensors.push(("ffn_down_exps.weight", vec![count, hidden, width]));
    }
    if let Some(width) = layer.embedding_width {
        tensors.push(("inp_gate.weight", vec![width, hidden]));
        tensors.push(("proj.weight", vec![hidden, width]));
        tensors.push(("post_norm.weight", vec![hidden]));
    }
    tensors
}

fn of_attention(spec: &AttentionSpec, hidden: usize) -> Vec<Named> {
    let (queries, keys) = (spec.query_heads * spec.head_dim, spec.kv_heads * spec.head_dim);
    let tensors = [
        (true, "attn_q.weight", vec![queries * if spec.is_gated { 2 } else { 1 }, hidden]),
        (spec.stores_kv(), "attn_k.weight", vec![keys, hidden]),
        (spec.kv == KvSource::Own, "attn_v.weight", vec![keys, hidden]),
        (true, "attn_output.weight", vec![hidden, queries]),
        (spec.has_head_norms, "attn_q_norm.weight", vec![spec.head_dim]),
        (spec.has_head_norms && spec.stores_kv(), "attn_k_norm.weight", vec![spec.head_dim]),
    ];
    tensors
        .into_iter()
        .filter(|(is_there, ..)| *is_there)
        .map(|(_, name, shape)| (name, shape))
        .collect()
}

fn of_delta_net(spec: &DeltaNetSpec, hidden: usize) -> Vec<Named> {
    vec![
        ("attn_qkv.weight", vec![spec.channels(), hidden]),
        ("attn_gate.weight", vec![spec.output_width(), hidden]),
        ("ssm_beta.weight", vec![spec.value_heads, hidden]),
        ("ssm_alpha.weight", vec![spec.value_heads, hidden]),
        ("ssm_conv1d.weight", vec![spec.channels(), spec.kernel]),
        ("ssm_a", vec![spec.value_heads]),
        ("ssm_dt.bias", vec![spec.value_heads]),
        ("ssm_norm.weight", vec![spec.value_dim]),
        ("ssm_out.weight", vec![hidden, spec.output_width()]),
    ]
}
