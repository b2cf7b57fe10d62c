//! Answering many requests at once: the HTTP server, and the tuner that finds its best load.

#[cfg(feature = "server")]
pub mod http;
pub mod timing;
pub mod tune;
