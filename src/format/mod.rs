//! The files that the program reads and writes.

pub mod calibration;
pub mod checkpoint;
pub mod compact;
pub mod config;
pub mod encoding;
pub mod exits;
pub mod files;
pub mod gguf;
pub mod gguf_writer;
pub mod prompts;
pub mod published;
pub mod safetensors;
pub mod tensors;
#[cfg(test)]
mod tests;
