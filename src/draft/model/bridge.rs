//! From the full model's tokens to the draft model's and back, where their tokenizers differ.
//!
//! The draft model follows the reply as text. What it would write next is cut into the full model's
//! tokens, whose boundaries can fall elsewhere: `2024` is four tokens of SmolLM2's and two of
//! Llama 3's. A wrong cut costs only speed, since every draft is verified.

use crate::base::error::Result;
use crate::draft::Candidate;
use crate::model::shared_length;
use crate::text::vocabulary::Vocabulary;

/// Text with no spaces is tokenised in pieces of about this many bytes.
const LONGEST_WORD: usize = 48;
/// The most of the draft model's tokens that are joined into one of the full model's.
const MOST_JOINED: usize = 4;
/// A guess that is less likely than this is not worth another step to see how it ends.
const WORTH_FINISHING: f32 = 0.2;
/// Nor is one whose likeliest sequels end it this many times as often as they carry it on.
const ENDING_ODDS: f32 = 4.0;
/// Sequels that hold less probability than this say nothing.
const ENDING_FLOOR: f32 = 0.05;

/// The draft model's likeliest next tokens after some of its own, with their probabilities.
pub trait Predict {
    fn predict(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>>;

    /// What it expected in place of the last token. It may read that token in the same step.
    fn predict_before(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        self.predict(&tokens[..tokens.len() - 1])
    }

    /// A rougher prediction, which takes no step. It is empty if there is none.
    fn guess(&mut self, _tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        Ok(Vec::new())
    }
}

pub struct Bridge {
    target: Vocabulary,
    draft: Vocabulary,
    /// For each of the draft model's tokens: whether it begins a token that only the full model has.
    begins_longer: Vec<bool>,
}

/// A reply so far, as the draft model's tokens.
#[derive(Default)]
pub struct Transcription {
    /// Those of the prompt, and then those of `text`.
    pub tokens: Vec<u32>,
    prompt_length: usize,
    text: Vec<u8>,
    /// Where each word starts, in `text` and in `tokens`.
    words: Vec<(usize, usize)>,
}

/// Some text that the draft model might write next.
struct Continuation {
    /// The last token of the draft model's that makes it.
    token: u32,
    bytes: Vec<u8>,
    probability: f32,
}

impl Transcription {
    pub fn new(prompt: Vec<u32>) -> Self {
        Self { prompt_length: prompt.len(), tokens: prompt, ..Self::default() }
    }
}

/// A word ends before a space that follows something else, where every tokenizer splits too.
fn word_length(text: &[u8]) -> usize {
    let is_boundary = |at: &usize| {
        let starts_character = text[*at] & 0xc0 != 0x80;
        text[*at] == b' ' && !text[*at - 1].is_ascii_whitespace()
            || *at >= LONGEST_WORD && starts_character
    };
    (1..text.len()).find(is_boundary).unwrap_or(text.len())
}

impl Bridge {
    pub fn new(target: Vocabulary, draft: Vocabulary) -> Self {
        let mut begins_longer = vec![false; draft.ids().len()];
        for bytes in target.ids().map(|id| target.bytes(id)) {
            if let Some(first) =
                draft.longest_prefix(bytes).filter(|&first| draft.bytes(first) != bytes)
            {
                begins_longer[first as usize] = true;
            }
        }
        Self { target, draft, begins_longer }
    }

    /// Brings `own` up to `reply`, which may have been rolled back. Only the words that changed are
    /// tokenised again. Half a character becomes single bytes, and a control token nothing.
    pub fn follow(
        &self,
        own: &mut Transcription,
        reply: &[u32],
        encode: impl Fn(&str) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let text: Vec<u8> =
            reply.iter().flat_map(|&token| self.target.bytes(token)).copied().collect();
        let shared = shared_length(&own.text, &text);
        let changed = own.words.partition_point(|&(start, _)| start < shared).saturating_sub(1);
        let (mut start, kept) = own.words.get(changed).copied().unwrap_or((0, own.prompt_length));
        own.words.truncate(changed);
        own.tokens.truncate(kept);
        own.text = text;
        while start < own.text.len() {
            let word = &own.text[start..][..word_length(&own.text[start..])];
            own.words.push((start, own.tokens.len()));
            for chunk in word.utf8_chunks() {
                own.tokens.extend(encode(chunk.valid())?);
                own.tokens
                    .extend(chunk.invalid().iter().filter_map(|&byte| self.draft.find(&[byte])));
            }
            start += word.len();
        }
        Ok(())
    }

    /// The full model's likeliest next tokens. `bonus` is what sampling adds to a token's logit.
    pub fn candidates(
        &self,
        own: &Transcription,
        model: &mut impl Predict,
        bonus: impl Fn(u32) -> f32,
    ) -> Result<Vec<Candidate>> {
        let (mut path, continuations) = self.continuations(own, model)?;
        let mut candidates: Vec<Candidate> = Vec::new();
        for Continuation { bytes, probability, .. } in &continuations {
            add(&mut candidates, self.target.longest_prefix(bytes), *probability);
        }
        let score = |next: &Continuation| {
            next.probability
                * self.target.longest_prefix(&next.bytes).map_or(0.0, |token| bonus(token).exp())
        };
        let Some(mut best) = continuations.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))
        else {
            return Ok(candidates);
        };

        // The best continuation may be just the start of one of the full model's tokens.
        let mut may_grow = self.begins_longer[best.token as usize];
        for _ in 1..MOST_JOINED {
            if !may_grow
                || score(&best).max(best.probability) < WORTH_FINISHING
                || !self.target.continues(&best.bytes)
            {
                break;
            }
            path.push(best.token);
            if self.is_finished(&best.bytes, &model.guess(&path)?) {
                break;
            }
            let so_far = self.target.longest_prefix(&best.bytes);
            let mut likeliest = None;
            for (rank, (token, share)) in model.predict(&path)?.into_iter().enumerate() {
                let Some(bytes) = self.joined(&best.bytes, token) else { continue };
                let probability = best.probability * share;
                add(&mut candidates, so_far, -probability);
                add(&mut candidates, self.target.longest_prefix(&bytes), probability);
                if rank == 0 {
                    likeliest = Some(Continuation { token, bytes, probability });
                }
            }
            may_grow = likeliest.is_some();
            best = likeliest.unwrap_or(best);
        }
        Ok(candidates)
    }

    /// Whether a rough prediction of the next token is enough to tell that `bytes` do not go on.
    fn is_finished(&self, bytes: &[u8], next: &[(u32, f32)]) -> bool {
        let goes_on = |token: u32| {
            self.joined(bytes, token).is_some_and(|joined| {
                let longest = self.target.longest_prefix(&joined);
                longest != self.target.longest_prefix(bytes) || self.target.continues(&joined)
            })
        };
        let share = |wanted: bool| -> f32 {
            next.iter().filter(|(token, _)| goes_on(*token) == wanted).map(|(_, share)| share).sum()
        };
        share(false) > ENDING_ODDS * share(true) + ENDING_FLOOR
    }

    /// Absent where the next token cannot be part of the same token of the full model's.
    fn joined(&self, bytes: &[u8], next: u32) -> Option<Vec<u8>> {
        let next = self.draft.bytes(next);
        // A word keeps the space before it, even after other spaces.
        let starts_word = matches!(next, [b' ', second, ..] if !second.is_ascii_whitespace());
        (!next.is_empty() && !starts_word).then(|| [bytes, next].concat())
    }

    /// The draft model's tokens to go on from, and what it would write after the text.
    ///
    /// The text can end inside a token of the draft model's, as when the full model's ends at a
    /// newline and the draft model's takes in the indentation. Then that token is chosen again.
    fn continuations(
        &self,
        own: &Transcription,
        model: &mut impl Predict,
    ) -> Result<(Vec<u32>, Vec<Continuation>)> {
        if let Some((&last, before)) =
            own.tokens.split_last().filter(|_| own.tokens.len() > own.prompt_length.max(1))
        {
            let tail = self.draft.bytes(last);
            let is_blank = tail.iter().all(u8::is_ascii_whitespace);
            // Had the full model meant a longer word that it has a token for, it would have chosen that.
            let fits = |token: u32| {
                let bytes = self.draft.bytes(token);
                bytes.starts_with(tail)
                    && (token == last || is_blank || self.target.find(bytes).is_none())
            };
            let mut options = model.predict_before(&own.tokens)?;
            options.retain(|&(token, _)| fits(token));
            if options.first().is_some_and(|&(token, _)| {
                token != last && (is_blank || options[0].1 > WORTH_FINISHING)
            }) {
                let total: f32 = options.iter().map(|(_, probability)| probability).sum();
                let longer = options.into_iter().filter(|&(token, _)| token != last);
                let rest = longer.map(|(token, probability)| Continuation {
                    token,
                    bytes: self.draft.bytes(token)[tail.len()..].to_vec(),
                    probability: probability / total,
                });
                return Ok((before.to_vec(), rest.collect()));
            }
        }
        let options = model.predict(&own.tokens)?.into_iter();
        let whole = options.map(|(token, probability)| Continuation {
            token,
            bytes: self.draft.bytes(token).to_vec(),
            probability,
        });
        Ok((own.tokens.clone(), whole.collect()))
    }
}

fn add(candidates: &mut Vec<Candidate>, token: Option<u32>, probability: f32) {
    let Some(token) = token else { return };
    match candidates.iter_mut().find(|candidate| candidate.token == token) {
        Some(candidate) => candidate.probability = (candidate.probability + probability).max(0.0),
        None => candidates.push(Candidate::new(token, probability)),
    }
}
