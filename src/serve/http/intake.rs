//! Reading a body and turning it into prompts, for only a few requests at a time.
//!
//! Large bodies take turns, and wait unread in the network's buffers meanwhile. Small ones have turns
//! of their own, so a flood of large ones does not hold up a chat.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::fault::Fault;
use crate::base::error::Error;

const BODY_LIMIT: usize = 32 << 20;
const LARGEST_SMALL_BODY: usize = 128 << 10;
const SMALL_AT_ONCE: usize = 2;
const LARGE_AT_ONCE: usize = 1;
/// A body that comes in more slowly than this, after a first wait, is given up on.
const SLOWEST_BYTES_PER_SECOND: f64 = 256e3;

pub struct Intake {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    first_wait: Duration,
}

impl Intake {
    pub fn new(first_wait: Duration) -> Self {
        let [small, large] =
            [SMALL_AT_ONCE, LARGE_AT_ONCE].map(|turns| Arc::new(Semaphore::new(turns)));
        Self { small, large, first_wait }
    }

    /// `prepare` runs on another thread, since parsing and tokenising would stall every stream.
    pub async fn take<T: Send + 'static>(
        &self,
        body: Body,
        prepare: impl FnOnce(Vec<u8>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut deadline = Instant::now() + self.first_wait;
        let mut turn = None;
        while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(|_| too_slow())? {
            let chunk = chunk.map_err(|_| too_large())?;
            if bytes.len() + chunk.len() > BODY_LIMIT {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
            deadline += Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            if turn.is_none() && bytes.len() > LARGEST_SMALL_BODY {
                turn = Some(wait_for(&self.large).await?);
                deadline = Instant::now() + self.first_wait;
            }
        }
        let turn = match turn {
            Some(turn) => turn,
            None => wait_for(&self.small).await?,
        };
        // The thread holds the turn, because it goes on if the client leaves.
        let prepared = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            prepare(bytes)
        });
        prepared.await.map_err(|_| Fault::of_engine(Error::Cancelled))?
    }
}

async fn wait_for(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Fault> {
    Arc::clone(turns).acquire_owned().await.map_err(|_| Fault::of_engine(Error::Cancelled))
}

fn too_large() -> Fault {
    let message = "the body is over the limit of 32 MiB, or was cut off. Send less.";
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn too_slow() -> Fault {
    Fault::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly. Send it again.")
}
