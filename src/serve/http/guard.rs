//! Who may ask, and how often.
//!
//! A web page can make its visitor's browser call a loopback port, by its address or by a name that
//! was rebound to it. Checking `Origin` stops the first, and checking `Host` the second.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::Shared;
use super::fault::Fault;
use crate::engine::request::Requester;
use crate::engine::reuse::CacheScope;

/// All that tells one client from another: a hash of its key, its address and its origin.
#[derive(Clone)]
pub struct Caller(u64);

fn hash(parts: &impl serde::Serialize) -> u64 {
    let digest = Sha256::digest(serde_json::json!(parts).to_string());
    bytemuck::pod_read_unaligned(&digest[..size_of::<u64>()])
}

impl Caller {
    /// A prompt that may not be cached gets a scope that nobody can ask for again.
    pub fn requester(&self, salt: Option<&str>, may_cache: bool, is_group: bool) -> Requester {
        let unique = fastrand::u64(..);
        let cache_scope = match salt {
            _ if !may_cache => CacheScope::Salted(unique),
            Some(salt) => CacheScope::Salted(hash(&(self.0, salt))),
            None => CacheScope::Alike(self.0),
        };
        Requester { client: self.0, group: is_group.then_some(unique), cache_scope }
    }
}

/// The host of an origin, or of a `Host` header.
fn host_of(address: &str) -> Option<String> {
    Some(address.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).to_ascii_lowercase())
}

fn is_loopback(address: &str) -> bool {
    host_of(address).is_some_and(|host| {
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

pub async fn guard(
    State(shared): State<Arc<Shared>>,
    mut request: Request,
    next: Next,
) -> Response {
    let (settings, headers) = (&shared.settings, request.headers().clone());
    let text = |name| {
        headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let forbid = |what: &str, value: &str| {
        let message = format!(
            "the {what} {value} is not allowed. Start the server with --allow-{what} {value}"
        );
        Fault::new(StatusCode::FORBIDDEN, message).into_response()
    };
    // On another address the key guards the server, and its names cannot be known.
    let is_known_host = |host: &String| {
        is_loopback(host)
            || settings.hosts.iter().any(|allowed| {
                host_of(allowed).is_some_and(|allowed| Some(allowed) == host_of(host))
            })
    };
    if let Some(host) = text(header::HOST).filter(|host| shared.is_loopback && !is_known_host(host))
    {
        return forbid("host", &host);
    }
    let is_known_origin = |origin: &String| {
        is_loopback(origin)
            || settings.origins.iter().any(|allowed| {
                allowed == "*" || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin)
            })
    };
    if let Some(origin) = text(header::ORIGIN).filter(|origin| !is_known_origin(origin)) {
        return forbid("origin", &origin);
    }

    // Digests are compared, so the time taken says nothing about the key.
    let authorization = text(header::AUTHORIZATION).unwrap_or_default();
    let bearer =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let anthropics = text(HeaderName::from_static("x-api-key"));
    let offered: Vec<&str> = bearer
        .map(|(_, key)| key)
        .into_iter()
        .chain(anthropics.as_deref())
        .map(str::trim)
        .collect();
    let is_offered =
        |key: &String| offered.iter().any(|own| Sha256::digest(own) == Sha256::digest(key));
    let has_key = settings.api_key.as_ref().is_none_or(is_offered);
    let address = request.extensions().get::<IpAddr>().copied();
    request.extensions_mut().insert(Caller(hash(&(offered, address, text(header::ORIGIN)))));
    let mut response = match request.method() {
        &Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        _ if has_key || request.uri().path() == "/health" => next.run(request).await,
        _ => {
            let message = "the API key is missing or wrong. Send it as `Authorization: Bearer KEY`, or as `x-api-key: KEY`.";
            Fault::new(StatusCode::UNAUTHORIZED, message)
                .with_code("invalid_api_key")
                .into_response()
        }
    };
    let echoed = [
        (header::ORIGIN, header::ACCESS_CONTROL_ALLOW_ORIGIN),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ];
    response.headers_mut().extend(
        echoed
            .into_iter()
            .filter_map(|(asked, granted)| Some((granted, headers.get(asked)?.clone()))),
    );
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("origin"));
    response
}

/// A token bucket: requests may come at a rate on average, and in bursts of a size.
pub struct Pacer {
    rate: Option<f64>,
    burst: f64,
    /// How many may come now, and when that was.
    allowance: Mutex<(f64, Instant)>,
}

impl Pacer {
    pub fn new(rate: Option<f64>, burst: usize) -> Self {
        Self { rate, burst: burst as f64, allowance: Mutex::new((burst as f64, Instant::now())) }
    }

    pub fn admits(&self, now: Instant) -> bool {
        let Some(rate) = self.rate else { return true };
        let mut allowance = self.allowance.lock().unwrap_or_else(PoisonError::into_inner);
        let available = (allowance.0
            + rate * now.saturating_duration_since(allowance.1).as_secs_f64())
        .min(self.burst);
        *allowance = (if available >= 1.0 { available - 1.0 } else { available }, now);
        available >= 1.0
    }
}

#[test]
fn the_pacer_admits_a_burst_and_then_its_rate() {
    let (pacer, start) = (Pacer::new(Some(2.0), 2), Instant::now());
    let admitted = [0, 0, 0, 400, 600, 700, 60_000, 60_000, 60_000]
        .map(|at| pacer.admits(start + std::time::Duration::from_millis(at)));
    assert_eq!(admitted, [true, true, false, false, true, false, true, true, false]);
}
