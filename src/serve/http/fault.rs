//! Errors in OpenAI's shape.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Shared, Traffic};
use crate::base::error::Error;

/// A message can quote a request, so it is cut to this many characters, and to fewer for the log.
const LONGEST_MESSAGE: usize = 2000;
const LONGEST_LOGGED: usize = 300;

#[derive(Clone)]
pub struct Fault {
    status: StatusCode,
    message: String,
    /// The request's field that is at fault.
    param: Option<String>,
    code: Option<&'static str>,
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

    pub fn in_field(param: &str, problem: impl std::fmt::Display) -> Self {
        let param = shorten(param, LONGEST_LOGGED);
        let message = format!("`{param}`: {problem}");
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
        Self::new(StatusCode::BAD_REQUEST, message).with_code("context_length_exceeded")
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
            error => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }

    pub fn to_json(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let mut response = json_response(self.status, &self.to_json());
        response.extensions_mut().insert(self);
        response
    }
}

/// The outermost layer, so that it sees the guard's refusals too.
pub async fn report_refusal(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let path = shorten(request.uri().path(), LONGEST_LOGGED);
    let response = next.run(request).await;
    if let Some(Fault { status, message, .. }) = response.extensions().get() {
        let (status, message) = (status.as_u16(), shorten(message, LONGEST_LOGGED));
        (shared.on_traffic)(Traffic::Refused { path, status, message });
    }
    response
}
