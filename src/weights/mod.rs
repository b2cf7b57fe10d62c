//! A model's files: its config, and its tensors in safetensors or GGUF.

pub mod architecture;
pub mod checkpoint;
pub mod config;
pub mod encoding;
pub mod gguf;
mod gguf_config;
pub mod gguf_writer;
pub mod iq4;
mod k_quants;
pub mod layer_spec;
pub mod makers;
pub mod precision;
mod quantise;
pub mod rope;
pub mod safetensors;
pub mod settings;
pub mod stored_table;
pub mod tensors;
#[cfg(test)]
mod tests;
