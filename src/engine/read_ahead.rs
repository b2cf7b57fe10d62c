//! Reading the start of a prompt before its reply is asked for.

use super::Engine;
use super::batch::Batch;
use super::request::Request;
use super::reuse::likely_rewinds;
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::model::{Wanted, WantedRows, even_chunk};
use crate::text::EncodedPrompt;

impl Engine {
    /// Makes the cache hold the first `length` tokens of `prompt`, which a reply to `request` then reuses.
    /// Returns how many it had to read.
    ///
    /// Cancelling is no error, and takes effect between two chunks. A chunk that was cut short would be
    /// lost, and with it all that a recurrent layer had read since its last snapshot.
    pub fn read_ahead(
        &mut self,
        prompt: &EncodedPrompt,
        length: usize,
        request: &Request,
        watch: &Watch,
    ) -> Result<usize> {
        let (tokenizer, context) = (self.loaded.tokenizer.clone(), self.context());
        let (tokens, uninterrupted) = (&prompt.tokens[..length], Watch::default());
        let mut runner = Batch::new(self, 1, &uninterrupted)?.runner;
        let cached = runner.model.keep_shared(0, tokens);
        runner.model.expect_rewinds(0, &likely_rewinds(prompt, tokenizer.end_tokens()));
        let (slot, _) = runner.begin(0, prompt.clone(), request, &tokenizer, context);
        let rows = if slot.taps.of_whole_prompt { WantedRows::All } else { WantedRows::None };

        // Chunks are shorter than a reply's, because whoever wants the model next waits for one to end.
        let (most, mut position) = (runner.model.prefill_rows() / 2, cached);
        while position < length {
            let (done, total) = ((position - cached) as u64, (length - cached) as u64);
            if watch.report("Reading ahead", done, total, Unit::Steps).is_err() {
                break;
            }
            let chunk = &tokens[position..][..even_chunk(length - position, most)];
            runner.read_chunk(&slot, chunk, position, Wanted { rows, taps: &slot.taps.depths })?;
            runner.show(&slot, 0..chunk.len(), true)?;
            position += chunk.len();
        }
        runner.watch = watch;
        match runner.catch_up(&slot, &prompt.tokens) {
            Err(error) if !watch.is_cancelled() => Err(error),
            _ => Ok(position - cached),
        }
    }
}
