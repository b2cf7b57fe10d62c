//! What `/metrics` tells Prometheus.

use std::sync::atomic::AtomicU64;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::engine::queue::Occupancy;
use crate::engine::reply::{Reply, per};
use crate::serve::timing::Timing;

pub struct Metrics {
    registry: Registry,
    ttft: Histogram,
    tpot: Histogram,
    queued: Gauge,
    running: Gauge,
    requests: Counter,
    tokens: Counter,
    drafted: Counter,
    accepted: Counter,
    acceptance: Gauge<f64, AtomicU64>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("dssd");
        let (own, seconds) =
            (&mut registry, |least| Histogram::new(exponential_buckets(least, 2.0, 13)));
        Self {
            ttft: add(
                own,
                "ttft_seconds",
                "Time to a reply's first text, with queueing",
                seconds(0.01),
            ),
            tpot: add(
                own,
                "tpot_seconds",
                "A reply's mean time per token after the first",
                seconds(0.001),
            ),
            queued: add(own, "queue_length", "Requests that are waiting", Gauge::default()),
            running: add(own, "running_requests", "Requests in the batch", Gauge::default()),
            requests: add(own, "requests", "Replies that have ended", Counter::default()),
            tokens: add(own, "generated_tokens", "Tokens of those replies", Counter::default()),
            drafted: add(own, "drafted_tokens", "Drafts made", Counter::default()),
            accepted: add(own, "accepted_tokens", "Drafts kept", Counter::default()),
            acceptance: add(
                own,
                "acceptance_ratio",
                "Drafts kept over drafts made",
                Gauge::default(),
            ),
            registry,
        }
    }

    pub fn set_load(&self, load: Occupancy) {
        self.queued.set(load.queued as i64);
        self.running.set(load.running as i64);
    }

    pub fn record(&self, reply: &Reply, timing: Timing) {
        if timing.tokens > 0 {
            self.ttft.observe(timing.ttft);
        }
        timing.tpot.into_iter().for_each(|seconds| self.tpot.observe(seconds));
        self.requests.inc();
        self.tokens.inc_by(timing.tokens as u64);
        self.drafted.inc_by(reply.stats.drafted as u64);
        self.accepted.inc_by(reply.stats.accepted as u64);
        self.acceptance.set(per(self.accepted.get() as usize, self.drafted.get() as f64));
    }

    pub fn response(&self) -> Response {
        let mut text = String::new();
        // Writing to a string cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            text,
        )
            .into_response()
    }
}
