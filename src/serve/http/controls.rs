//! The fields that say how tokens are drawn and when a reply ends. Every protocol takes them all.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::fault::Fault;
use super::fields::Fields;
use super::query::Reader;
use crate::engine::request::Request;
use crate::logits::LogitRules;
use crate::logits::penalties::{
    LEAST_REPETITION_PENALTY, MOST_ADDED_PENALTY, MOST_REPETITION_PENALTY, Penalties,
};
use crate::sample::SamplingOptions;

const MOST_TOP_LOGPROBS: usize = 20;
const MOST_STOP_TOKENS: usize = 64;
const MOST_BIASES: usize = 4096;
const MOST_BIAS: f32 = 100.0;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, or a list of texts")]
enum StopTexts {
    One(String),
    Many(Vec<Option<String>>),
}

pub struct Controls {
    /// Its sampler and its grammar depend on the prompt, and are still to be set.
    pub request: Request,
    pub sampling: SamplingOptions,
    pub cache_salt: Option<String>,
}

/// What a protocol calls the fields that end a reply.
pub struct Names {
    /// The first that is set counts.
    pub length: &'static [&'static str],
    pub stop: &'static str,
}

impl Controls {
    pub fn report_logprobs(&mut self, field: &str, top: Option<usize>) -> Result<(), Fault> {
        if top > Some(MOST_TOP_LOGPROBS) {
            return Err(Fault::in_field(field, format!("ask for at most {MOST_TOP_LOGPROBS}")));
        }
        self.request.rules.top_logprobs = top;
        Ok(())
    }
}

impl Reader<'_> {
    /// Its `max_tokens` may be 0, which only an echo allows.
    pub fn controls(&self, body: &mut Fields, names: Names) -> Result<Controls, Fault> {
        let sampling = SamplingOptions {
            temperature: body.number("temperature", 0.0..=100.0)?,
            top_p: body.number("top_p", 0.0..=1.0)?,
            // Other servers take -1 for "all", and for "a fresh seed".
            top_k: body.take::<f64>("top_k")?.map(|count| count.max(0.0) as usize),
            seed: body.take::<i128>("seed")?.filter(|&seed| seed != -1).map(|seed| seed as u64),
            use_recommended: self.settings.recommended_sampling,
        };
        let mut max_tokens = None;
        for field in names.length {
            max_tokens = max_tokens.or(body.count(field)?);
        }
        let mut stop_texts = match body.take(names.stop)? {
            Some(StopTexts::One(text)) => vec![text],
            Some(StopTexts::Many(texts)) => texts.into_iter().flatten().collect(),
            None => Vec::new(),
        };
        stop_texts.retain(|text| !text.is_empty());
        let stop_tokens: Vec<u32> = body.take("stop_token_ids")?.unwrap_or_default();
        self.check_tokens("stop_token_ids", &stop_tokens, MOST_STOP_TOKENS)?;
        let request = Request {
            stop_texts,
            stop_tokens,
            ignore_eos: body.flag("ignore_eos")?,
            rules: self.rules(body)?,
            reuse_cache: body.take("cache_prompt")?.unwrap_or(true),
            ..Request::greedy(usize::MAX, self.settings.drafting)
        };
        request.check().map_err(|error| Fault::in_field(names.stop, error))?;
        if max_tokens.is_some_and(|most| most < request.rules.min_tokens) {
            return Err(Fault::in_field("min_tokens", "it is over `max_tokens`. Lower it."));
        }
        let request = Request { max_tokens: max_tokens.unwrap_or(usize::MAX), ..request };
        Ok(Controls { request, sampling, cache_salt: body.take("cache_salt")? })
    }

    fn rules(&self, body: &mut Fields) -> Result<LogitRules, Fault> {
        let added = -MOST_ADDED_PENALTY..=MOST_ADDED_PENALTY;
        let mut repetition = None;
        for field in ["repetition_penalty", "repeat_penalty"] {
            // Some clients' "off" is 0.
            let factor = body.number(field, 0.0..=MOST_REPETITION_PENALTY)?;
            repetition = repetition.or(factor.filter(|&factor| factor > 0.0));
        }
        let penalties = Penalties {
            presence: body.number("presence_penalty", added.clone())?.unwrap_or(0.0),
            frequency: body.number("frequency_penalty", added)?.unwrap_or(0.0),
            repetition: repetition.unwrap_or(1.0).max(LEAST_REPETITION_PENALTY),
        };
        Ok(LogitRules {
            penalties,
            min_p: body.number("min_p", 0.0..=1.0)?.unwrap_or(0.0),
            bias: self.bias(body)?,
            min_tokens: body.count("min_tokens")?.unwrap_or(0),
            ..LogitRules::default()
        })
    }

    fn bias(&self, body: &mut Fields) -> Result<Vec<(u32, f32)>, Fault> {
        let bias: BTreeMap<u32, f32> = body.take("logit_bias")?.unwrap_or_default();
        self.check_tokens("logit_bias", &bias.keys().copied().collect::<Vec<_>>(), MOST_BIASES)?;
        if bias.values().any(|value| value.abs() > MOST_BIAS) {
            let remedy = format!("use biases from -{MOST_BIAS} to {MOST_BIAS}");
            return Err(Fault::in_field("logit_bias", remedy));
        }
        Ok(bias.into_iter().collect())
    }

    pub fn check_tokens(&self, field: &str, tokens: &[u32], most: usize) -> Result<(), Fault> {
        if tokens.len() > most {
            return Err(Fault::in_field(
                field,
                format!("it is over the limit of {most} tokens. Use fewer."),
            ));
        }
        let size = self.encoder.tokenizer().size();
        match tokens.iter().find(|&&token| token as usize >= size) {
            Some(token) => Err(Fault::in_field(
                field,
                format!("the model has no token {token}. Its ids are below {size}."),
            )),
            None => Ok(()),
        }
    }
}
