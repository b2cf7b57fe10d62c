//! OpenAI's `/v1/responses`. Nothing is stored, so each request brings its whole conversation.

mod request;
mod response;

pub use self::request::read;
pub use self::response::Response;
