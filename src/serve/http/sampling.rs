//! The fields that say how tokens are drawn and when a reply ends.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::body::Body;
use super::fault::Fault;
use super::request::{Endpoint, Parser};
use crate::engine::request::Request;
use crate::logits::LogitRules;
use crate::logits::penalties::{
    LEAST_REPETITION_PENALTY, MOST_ADDED_PENALTY, MOST_REPETITION_PENALTY, Penalties,
};
use crate::sample::SamplingOptions;
use crate::text::thinking::Thinking;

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

impl Parser<'_> {
    /// Its `max_tokens` may be 0, which only an echo allows.
    pub fn request(&self, body: &mut Body, thinking: Thinking) -> Result<Request, Fault> {
        let sampling = SamplingOptions {
            temperature: body.number("temperature", 0.0..=100.0)?,
            top_p: body.number("top_p", 0.0..=1.0)?,
            // Other servers take -1 for "all", and for "a fresh seed".
            top_k: body.take::<f64>("top_k")?.map(|count| count.max(0.0) as usize),
            seed: body.take::<i128>("seed")?.filter(|&seed| seed != -1).map(|seed| seed as u64),
            use_recommended: self.settings.recommended_sampling,
        };
        let mut max_tokens = None;
        for field in ["max_completion_tokens", "max_tokens", "n_predict", "num_predict"] {
            max_tokens = max_tokens.or(body.count(field)?);
        }
        let mut stop_texts = match body.take("stop")? {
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
            sampler: self.encoder.sampler(sampling, thinking),
            rules: self.rules(body)?,
            reuse_cache: true,
            ..Request::greedy(usize::MAX, self.settings.drafting)
        };
        request.check().map_err(|error| Fault::in_field("stop", error))?;
        if max_tokens.is_some_and(|most| most < request.rules.min_tokens) {
            return Err(Fault::in_field("min_tokens", "it is over `max_tokens`. Lower it."));
        }
        Ok(Request { max_tokens: max_tokens.unwrap_or(usize::MAX), ..request })
    }

    fn rules(&self, body: &mut Body) -> Result<LogitRules, Fault> {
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
            top_logprobs: self.top_logprobs(body)?,
            ..LogitRules::default()
        })
    }

    fn bias(&self, body: &mut Body) -> Result<Vec<(u32, f32)>, Fault> {
        let bias: BTreeMap<u32, f32> = body.take("logit_bias")?.unwrap_or_default();
        self.check_tokens("logit_bias", &bias.keys().copied().collect::<Vec<_>>(), MOST_BIASES)?;
        if bias.values().any(|value| value.abs() > MOST_BIAS) {
            let remedy = format!("use biases from -{MOST_BIAS} to {MOST_BIAS}");
            return Err(Fault::in_field("logit_bias", remedy));
        }
        Ok(bias.into_iter().collect())
    }

    /// A chat has a switch and a count, and a completion has just the count.
    fn top_logprobs(&self, body: &mut Body) -> Result<Option<usize>, Fault> {
        let top = body.count("top_logprobs")?.filter(|&count| count > 0);
        let (field, count) = match body.value("logprobs") {
            None | Some(Value::Bool(false)) => ("top_logprobs", top),
            Some(Value::Bool(true)) => ("top_logprobs", Some(top.unwrap_or(0))),
            Some(count) => match count.as_u64().map(|count| count as usize) {
                Some(0) if self.endpoint == Endpoint::Chat => ("top_logprobs", top),
                Some(count) => ("logprobs", Some(count)),
                None => return Err(Fault::in_field("logprobs", "use true, false or a count")),
            },
        };
        if count > Some(MOST_TOP_LOGPROBS) {
            return Err(Fault::in_field(field, format!("ask for at most {MOST_TOP_LOGPROBS}")));
        }
        Ok(count)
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
