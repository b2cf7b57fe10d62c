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
pub mod precision;
mod quantise;
pub mod rope;
pub mod safetensors;
pub mod tensors;
#[cfg(test)]
mod tests;
