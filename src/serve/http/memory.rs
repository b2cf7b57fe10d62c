//! The memory that responses may take. Each reserves the most that it could need before it starts.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fault::Fault;
use super::prepare::Prepared;
use crate::base::error::Error;

const MOST_FOR_ONE: usize = 512 << 20;
/// More than one may take, so that ordinary requests are answered beside the largest.
const MOST_FOR_ALL: usize = 768 << 20;
/// An ordinary reply's tokens reserve nothing, since they take memory only once the batch runs it.
const ORDINARY_REPLY: usize = 8 << 20;

/// Bytes for each, while a whole response is being written.
const TOKEN: usize = 300;
const EXIT: usize = 600;
const LOGPROB: usize = 250;
/// A stream's are written out one token at a time.
const STREAMED_LOGPROB: usize = 12;

pub struct Memory(Arc<Semaphore>);

/// It is given back when this is dropped.
pub type Reservation = OwnedSemaphorePermit;

impl Default for Memory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_FOR_ALL >> 10)))
    }
}

impl Memory {
    pub fn reserve(&self, prepared: &Prepared, context: usize) -> Result<Reservation, Fault> {
        let bytes = most_bytes(prepared, context);
        if bytes > MOST_FOR_ONE {
            let problem = format!(
                "the response could take {} MiB, which is over the limit of {} MiB. Lower `max_tokens`, `n` or \
                 `top_logprobs`.",
                bytes >> 20,
                MOST_FOR_ONE >> 20
            );
            return Err(Fault::new(StatusCode::BAD_REQUEST, problem));
        }
        Arc::clone(&self.0).try_acquire_many_owned((bytes >> 10) as u32).map_err(|_| {
            Fault::of_engine(Error::Busy(
                "other large requests hold the memory for responses. Try again later.".into(),
            ))
        })
    }
}

fn most_bytes(prepared: &Prepared, context: usize) -> usize {
    let Prepared { prompts, request, form, .. } = prepared;
    let logprobs = request.rules.top_logprobs.map_or(0, |top| top + 1);
    let per_token = TOKEN
        + if form.has_exits { EXIT } else { 0 }
        + logprobs * if form.is_streamed { STREAMED_LOGPROB } else { LOGPROB };
    let (mut of_prompts, mut of_replies) = (0, 0);
    for prompt in prompts {
        let tokens = prompt.encoded.tokens.len();
        let chat: usize = prompt.encoded.chat.iter().map(|message| message.content.len()).sum();
        let scored = if request.rules.scores_prompt { tokens } else { 0 };
        of_prompts += 8 * (tokens + prompt.encoded.prediction.len()) + chat + prompt.text.len();
        of_replies += (scored + request.max_tokens.min(context - tokens)) * per_token;
    }
    let of_replies = (form.replies_per_prompt * of_replies).saturating_sub(ORDINARY_REPLY);
    of_replies
        + form.replies_per_prompt * of_prompts
        + request.rules.grammar.as_ref().map_or(0, |own| own.bytes())
}
