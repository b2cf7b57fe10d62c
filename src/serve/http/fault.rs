//! Why a request is refused or has failed.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::protocol::{anthropic_fault, openai_fault};
use super::{Shared, Traffic};
use crate::base::error::Error;

/// A message can quote a request, so it is cut to this many characters, and to fewer for the log.
const LONGEST_MESSAGE: usize = 2000;
const LONGEST_LOGGED: usize = 300;
pub const OVERLONG: &str = "context_length_exceeded";

#[derive(Clone)]
pub struct Fault {
    pub status: StatusCode,
    pub message: String,
    /// The request's field that is at fault.
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

pub fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

fn shorten(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

impl Fault {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: shorten(&message.into(), LONGEST_MESSAGE), param: None, code: None }
    }

    /// `path` is a field of the body, or leads into one, as `messages[2].images` does.
    pub fn in_field(path: &str, problem: impl std::fmt::Display) -> Self {
        let path = shorten(path, LONGEST_LOGGED);
        let param = path.split(['[', '.']).next().unwrap_or_default().to_owned();
        let message = format!("`{path}`: {problem}");
        Self { param: Some(param), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// For an error that came before the request was accepted. Clients such as LiteLLM know an
    /// overlong prompt by OpenAI's wording.
    pub fn of_request(error: Error, context: usize) -> Self {
        if !matches!(error.cause(), Error::Overlong(_)) {
            return Self::new(StatusCode::BAD_REQUEST, error.to_string());
        }
        let message =
            format!("This model's maximum context length is {context} tokens, and {error}");
        Self::new(StatusCode::BAD_REQUEST, message).with_code(OVERLONG)
    }

    /// For an error that came afterwards.
    pub fn of_engine(error: Error) -> Self {
        match error {
            Error::Busy(message) => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, message).with_code("rate_limit_exceeded")
            }
            Error::Cancelled => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the server is shutting down. Try again later.",
            ),
            Error::Schema(message) => Self::new(StatusCode::BAD_REQUEST, message),
            error => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}

/// [`write_refusal`] gives it a body, in the shape of the request's protocol.
impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/json")]).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// The outermost layer, so that it sees the guard's refusals too.
pub async fn write_refusal(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let path = shorten(request.uri().path(), LONGEST_LOGGED);
    let is_anthropics =
        path.starts_with("/v1/messages") || request.headers().contains_key("anthropic-version");
    let mut response = next.run(request).await;
    if let Some(fault) = response.extensions_mut().remove::<Fault>() {
        let body = if is_anthropics { anthropic_fault(&fault) } else { openai_fault(&fault) };
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = body.to_string().into();
        let (status, message) = (fault.status.as_u16(), shorten(&fault.message, LONGEST_LOGGED));
        (shared.on_traffic)(Traffic::Refused { path, status, message });
    }
    response
}
