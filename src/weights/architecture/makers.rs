//! The layers of makers' heads. None of these is a model that could run alone.

use serde_json::{Value, json};

use super::gemma::GEMMA4;
use super::llama::LLAMA;
use super::qwen::QWEN3;
use super::{Architecture, Defaults};
use crate::weights::gguf_config::Keys;

/// Windows and causality are read with the heads' own settings.
const OWN_KEYS: &[&str] = &[
    "layer_types",
    "use_sliding_window",
    "is_causal",
    "attention.sliding_window",
    "attention.causal",
];

pub const DFLASH: Architecture = Architecture {
    gguf_name: "dflash",
    own_keys: OWN_KEYS,
    respell: respell_dflash,
    gguf_tensors: &[
        ("enc.output_norm", "hidden_norm"),
        ("markov_w1", "markov_head.markov_w1"),
        ("markov_w2", "markov_head.markov_w2"),
        ("conf_proj", "confidence_head.proj"),
    ],
    ..QWEN3
};

pub const EAGLE3: Architecture = Architecture {
    gguf_name: "eagle3",
    own_keys: OWN_KEYS,
    respell: |keys| {
        Ok(json!({
            "aux_hidden_state_layer_ids": keys.get("target_layers"),
            "target_hidden_size": keys.get("target_hidden_size"),
            "norm_before_residual": keys.get("norm_before_residual"),
        }))
    },
    gguf_tensors: &[("enc.output_norm", "input_norm"), ("attn_norm_2", "hidden_norm")],
    ..LLAMA
};

pub const ASSISTANT: Architecture = Architecture {
    gguf_name: "gemma4-assistant",
    defaults: Defaults { tied_embeddings: true, ..GEMMA4.defaults },
    own_keys: &[
        "layer_types",
        "per_layer_config",
        "rope_parameters.full_attention",
        "attention.sliding_window",
        "final_logit_softcapping",
        "nextn_predict_layers",
    ],
    respell: |keys| {
        let mut settings = (GEMMA4.respell)(keys)?;
        settings["backbone_hidden_size"] = keys.need("embedding_length_out")?.into();
        Ok(settings)
    },
    ..GEMMA4
};

pub(super) static ALL: [&Architecture; 3] = [&DFLASH, &EAGLE3, &ASSISTANT];

fn respell_dflash(keys: &Keys) -> Result<Value, String> {
    Ok(json!({
        "aux_hidden_state_layer_ids": keys.get("target_layers"),
        "block_size": keys.get("block_size"),
        "mask_token_id": keys.token_id("mask"),
        "sample_from_anchor": keys.get("sample_from_anchor"),
        "is_causal": keys.get("attention.causal"),
        "sliding_window": keys.get("attention.sliding_window"),
        "layer_types": keys.layer_types("attention.sliding_window_pattern", "sliding_attention"),
    }))
}
