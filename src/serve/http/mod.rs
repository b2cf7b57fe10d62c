//! The server. HTTP has a thread of its own, and hands requests to the batch.
//!
//! A protocol reads a body into a [`query::Query`], which is prepared for the engine. The reply's tokens
//! become [`events::Update`]s, and the same protocol writes those out.

mod answer;
mod blocks;
mod call_syntax;
mod connections;
mod controls;
mod events;
mod fault;
mod fields;
mod guard;
mod intake;
mod json;
mod logprobs;
mod memory;
mod metrics;
mod native_calls;
mod prepare;
mod protocol;
mod query;
mod splitter;
#[cfg(test)]
mod tests;
mod tools;

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use serde_json::json;

use self::connections::Connections;
use self::fault::{Fault, json_response};
use self::guard::Pacer;
use self::intake::Intake;
use self::logprobs::TokenTexts;
use self::memory::Memory;
use self::metrics::Metrics;
use self::protocol::Protocol;
use self::query::Reader;
use crate::base::error::{Error, Result, refuse};
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::encoder::Encoder;
use crate::engine::queue::{self, RequestSender};
use crate::engine::reply::Event;
use crate::engine::request::Drafting;
use crate::serve::timing::Timing;
use crate::serve::tune::Profile;

pub const DEFAULT_PORT: u16 = 8000;
const DEFAULT_CONCURRENCY: usize = 8;
/// Longer than clients keep an unused connection, so that it is usually they who close it.
const IDLE_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Settings {
    pub api_key: Option<String>,
    pub origins: Vec<String>,
    pub hosts: Vec<String>,
    pub concurrency: usize,
    /// Requests a second. More are refused.
    pub request_rate: Option<f64>,
    pub drafting: Option<Drafting>,
    /// Unless a request says otherwise.
    pub thinking: bool,
    pub recommended_sampling: bool,
    /// How long a client may take to begin a request, or its body.
    pub idle_limit: Duration,
}

/// What the window shows of the traffic.
#[cfg_attr(not(feature = "gui"), expect(dead_code))]
pub enum Traffic {
    /// The batch is about to run, and this process may send it requests of its own.
    Ready(RequestSender, Encoder),
    Started {
        id: u64,
        prompt: String,
    },
    Event(u64, Event),
    /// There is no timing for a request that failed.
    Ended(u64, Option<Timing>),
    Refused {
        path: String,
        status: u16,
        message: String,
    },
}

pub struct Server {
    listeners: Vec<TcpListener>,
    pub address: SocketAddr,
    settings: Settings,
}

/// What every handler can reach.
struct Shared {
    settings: Settings,
    is_loopback: bool,
    model: String,
    encoder: Encoder,
    token_texts: Arc<TokenTexts>,
    memory: Memory,
    intake: Intake,
    queue: RequestSender,
    pacer: Pacer,
    metrics: Arc<Metrics>,
    requests: AtomicU64,
    on_traffic: Arc<dyn Fn(Traffic) + Send + Sync>,
}

impl Shared {
    fn reader(&self) -> Reader<'_> {
        Reader { settings: &self.settings, encoder: &self.encoder, budget: Default::default() }
    }
}

impl Settings {
    pub fn new(drafting: Option<Drafting>) -> Self {
        let (origins, hosts) = Default::default();
        Self {
            api_key: None,
            origins,
            hosts,
            concurrency: DEFAULT_CONCURRENCY,
            request_rate: None,
            drafting,
            thinking: false,
            recommended_sampling: false,
            idle_limit: IDLE_LIMIT,
        }
    }

    pub fn with(self, profile: &Profile) -> Self {
        Self {
            concurrency: profile.concurrency,
            request_rate: Some(profile.request_rate),
            drafting: profile.drafting,
            ..self
        }
    }
}

impl Server {
    /// Without `host` it listens on both loopbacks, since `localhost` can mean either.
    pub fn bind(host: Option<IpAddr>, port: u16, settings: Settings) -> Result<Self> {
        let address = SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
        if !address.ip().is_loopback() && settings.api_key.is_none() {
            refuse!(
                "{} can be reached from other machines. Set a key with --api-key.",
                address.ip()
            );
        }
        let failed = |address: SocketAddr, error| {
            Error::Request(format!(
                "cannot listen on {address}: {error}. Choose another port or address."
            ))
        };
        let first = TcpListener::bind(address).map_err(|error| failed(address, error))?;
        let address = first.local_addr().map_err(|error| failed(address, error))?;
        let other = SocketAddr::new(Ipv6Addr::LOCALHOST.into(), address.port());
        let second = match host.is_none().then(|| TcpListener::bind(other)) {
            // `first` is still held, so another free port is found.
            Some(Err(error)) if error.kind() == ErrorKind::AddrInUse && port == 0 => {
                return Self::bind(host, port, settings);
            }
            Some(Err(error)) if error.kind() == ErrorKind::AddrInUse => {
                return Err(failed(other, error));
            }
            // Many containers have no IPv6.
            bound => bound.and_then(Result::ok),
        };
        Ok(Self { listeners: [first].into_iter().chain(second).collect(), address, settings })
    }

    /// Serves until `watch` is cancelled.
    pub fn run(
        self,
        engine: &mut Engine,
        watch: &Watch,
        on_traffic: impl Fn(Traffic) + Send + Sync + 'static,
    ) -> Result<()> {
        let Self { listeners, address, settings } = self;
        let ((sender, receiver), metrics) = (queue::channel(), Arc::new(Metrics::new()));
        let sequences = engine.affordable_sequences(settings.concurrency);
        on_traffic(Traffic::Ready(sender.clone(), engine.encoder()));
        let idle_limit = settings.idle_limit;
        let shared = Shared {
            token_texts: Arc::new(TokenTexts::new(engine.encoder())),
            memory: Memory::default(),
            intake: Intake::new(idle_limit),
            pacer: Pacer::new(settings.request_rate, sequences),
            settings,
            is_loopback: address.ip().is_loopback(),
            model: engine.identity().name.clone(),
            encoder: engine.encoder(),
            queue: sender,
            metrics: Arc::clone(&metrics),
            requests: AtomicU64::new(0),
            on_traffic: Arc::new(on_traffic),
        };
        let failed = |error| {
            Error::Request(format!(
                "the server cannot run: {error}. Check the limits on open files and threads."
            ))
        };
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (stop, stopped) = tokio::sync::watch::channel(());
        std::thread::scope(|scope| {
            let http = scope.spawn(move || {
                let router = router(Arc::new(shared));
                runtime.block_on(Connections { router, idle_limit, stopped }.listen(listeners))
            });
            let served = engine.serve(receiver, sequences, watch, &|load| metrics.set_load(load));
            drop(stop);
            served.and(
                http.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    .map_err(failed),
            )
        })
    }
}

fn router(shared: Arc<Shared>) -> Router {
    let complete = |protocol| {
        post(move |State(shared), Extension(caller), body| {
            answer::complete(shared, protocol, caller, body)
        })
    };
    // One object has the fields that OpenAI's clients read, and those that Anthropic's do.
    let (name, context) = (&shared.model, shared.encoder.context());
    let model = json!({
        "id": name, "object": "model", "created": 0, "owned_by": "dssd", "max_model_len": context,
        "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active",
        "max_input_tokens": context,
    });
    let models = json!({"object": "list", "data": [model], "has_more": false, "first_id": name, "last_id": name});
    Router::new()
        .route("/v1/chat/completions", complete(Protocol::ChatCompletions))
        .route("/v1/completions", complete(Protocol::Completions))
        .route("/v1/responses", complete(Protocol::Responses))
        .route("/v1/messages", complete(Protocol::Messages))
        .route(
            "/v1/messages/count_tokens",
            post(|State(shared), body| answer::count_tokens(shared, body)),
        )
        .route("/v1/models", get(async move || json_response(StatusCode::OK, &models)))
        // A request may call the model by any name, and so may this route.
        .route("/v1/models/{*id}", get(async move || json_response(StatusCode::OK, &model)))
        .route("/health", get(async || json_response(StatusCode::OK, &json!({"status": "ok"}))))
        .route("/metrics", get(async |State(shared): State<Arc<Shared>>| shared.metrics.response()))
        .fallback(async || {
            Fault::new(StatusCode::NOT_FOUND, "there is no such route. The API is under /v1.")
        })
        .method_not_allowed_fallback(async || {
            Fault::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method.")
        })
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), guard::guard))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), fault::write_refusal))
        .with_state(shared)
}
