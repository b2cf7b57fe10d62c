//! Reading a body and turning it into prompts, for only a few requests at a time.
//!
//! Bodies are read side by side, within a shared buffer, so one that stalls holds up no other. Once the
//! buffer is full they take turns, and wait unread in the network's buffers meanwhile. Small bodies,
//! large ones and schemas are each worked on in turns of their own.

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
/// For what bodies hold beyond [`LARGEST_SMALL_BODY`].
const SHARED_BUFFER: usize = 96 << 20;
/// A body that comes in more slowly than this, after a first wait, is given up on.
const SLOWEST_BYTES_PER_SECOND: f64 = 256e3;

pub struct Intake {
    /// In bytes.
    buffer: Arc<Semaphore>,
    /// The turn to be read outside that buffer.
    overflow: Arc<Semaphore>,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    schemas: Arc<Semaphore>,
    first_wait: Duration,
}

impl Intake {
    pub fn new(first_wait: Duration) -> Self {
        let turns = |count| Arc::new(Semaphore::new(count));
        Self {
            buffer: turns(SHARED_BUFFER),
            overflow: turns(1),
            small: turns(2),
            large: turns(1),
            schemas: turns(2),
            first_wait,
        }
    }

    /// `prepare` runs on another thread, since parsing and tokenising would stall every stream.
    pub async fn take<T: Send + 'static>(
        &self,
        body: Body,
        prepare: impl FnOnce(Vec<u8>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut deadline = Instant::now() + self.first_wait;
        let mut share = wait_for(&self.buffer, 0).await?;
        let mut overflow = None;
        while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(|_| too_slow())? {
            let chunk = chunk.map_err(|_| too_large())?;
            if bytes.len() + chunk.len() > BODY_LIMIT {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
            let earned = Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            deadline = (deadline + earned).min(Instant::now() + self.first_wait);
            if overflow.is_none() && bytes.len() > LARGEST_SMALL_BODY {
                match Arc::clone(&self.buffer).try_acquire_many_owned(chunk.len() as u32) {
                    Ok(more) => share.merge(more),
                    Err(_) => {
                        overflow = Some(wait_for(&self.overflow, 1).await?);
                        deadline = Instant::now() + self.first_wait;
                    }
                }
            }
        }
        let turns = if bytes.len() > LARGEST_SMALL_BODY { &self.large } else { &self.small };
        let work = move || {
            let _room = (share, overflow);
            prepare(bytes)
        };
        in_turn(turns, work).await
    }

    pub async fn compile<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        in_turn(&self.schemas, work).await
    }
}

/// The thread holds the turn, because it goes on if the client leaves.
async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let turn = wait_for(turns, 1).await?;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.map_err(|_| Fault::of_engine(Error::Cancelled))?
}

async fn wait_for(turns: &Arc<Semaphore>, count: u32) -> Result<OwnedSemaphorePermit, Fault> {
    Arc::clone(turns)
        .acquire_many_owned(count)
        .await
        .map_err(|_| Fault::of_engine(Error::Cancelled))
}

fn too_large() -> Fault {
    let message = "the body is over the limit of 32 MiB, or was cut off. Send less.";
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn too_slow() -> Fault {
    Fault::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly. Send it again.")
}
