//! OpenAI's `/v1/chat/completions` and `/v1/completions`.

mod request;
mod response;

pub use self::request::{read_chat, read_prompts};
pub use self::response::Completion;
