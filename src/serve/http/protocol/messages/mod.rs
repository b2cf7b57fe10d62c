//! Anthropic's `/v1/messages`.

mod request;
mod response;

pub use self::request::read;
pub use self::response::{Message, describe_fault};
