use std::sync::mpsc;

use super::logprobs::Logprobs;
use super::penalties::{Penalties, TokenCounts};
use super::{LogitProcessor, LogitRules};
use crate::sample::Sampler;
use crate::testing::assert_close;

const END: u32 = 0;

/// The reply to `prompt`, if the model gave the same logits at every step.
fn reply(
    rules: LogitRules,
    sampler: Sampler,
    prompt: &[u32],
    logits: &[f32],
    length: usize,
) -> Vec<u32> {
    let mut processor = LogitProcessor::new(&rules, sampler, prompt, &[END], mpsc::channel().0);
    (0..length).map(|_| processor.draw(logits).unwrap().unwrap()).collect()
}

fn greedy(rules: LogitRules, prompt: &[u32], logits: &[f32]) -> Vec<u32> {
    reply(rules, Sampler::GREEDY, prompt, logits, 4)
}

#[test]
fn added_penalties_count_the_reply_and_the_repetition_penalty_the_prompt_too() {
    let mut counts = TokenCounts::of_prompt(&[0, 1]);
    [2, 2, 3].into_iter().for_each(|token| counts.add(token));
    let mut logits = [4.0, -4.0, 4.0, -4.0, 4.0];
    counts.penalise(&mut logits, Penalties { presence: 0.5, frequency: 0.25, repetition: 2.0 });
    assert_eq!(logits, [2.0, -8.0, 1.0, -8.75, 4.0]);
}

#[test]
fn a_continued_reply_keeps_the_penalties_that_it_had_earned() {
    let penalties = Penalties { frequency: 1.0, ..Penalties::default() };
    let rules = LogitRules { penalties, ..LogitRules::default() };
    let logits = [-9.0, 1.5, 0.0];
    assert_eq!(greedy(rules.clone(), &[1, 1], &logits), [1, 1, 2, 1]);
    assert_eq!(greedy(LogitRules { continued: 2, ..rules }, &[1, 1], &logits), [2, 1, 2, 1]);
}

#[test]
fn a_bias_moves_its_token_and_min_tokens_holds_the_end_back() {
    let biased = LogitRules { bias: vec![(1, -100.0), (2, 3.0)], ..LogitRules::default() };
    assert_eq!(greedy(biased, &[1], &[2.0, 9.0, 0.0]), [2; 4]);
    let at_least_two = LogitRules { min_tokens: 2, ..LogitRules::default() };
    assert_eq!(greedy(at_least_two.clone(), &[1], &[2.0, 1.0]), [1, 1, END, END]);
    assert_eq!(greedy(at_least_two, &[1], &[2.0, f32::NEG_INFINITY]), [END; 4]);
}

#[test]
fn min_p_compares_probabilities_after_the_temperature() {
    let logits = [1.0, 0.5, 0.1].map(f32::ln);
    let drawn = |temperature, top_p| {
        let rules = LogitRules { min_p: 0.3, ..LogitRules::default() };
        let mut tokens =
            reply(rules, Sampler { temperature, top_p, ..Sampler::GREEDY }, &[1], &logits, 200);
        tokens.sort_unstable();
        tokens.dedup();
        tokens
    };
    assert_eq!(drawn(0.5, 1.0), [0]);
    assert_eq!(drawn(1.0, 1.0), [0, 1]);
    assert_eq!(drawn(1.0, 0.99), [0, 1]);
    assert_eq!(drawn(2.0, 1.0), [0, 1, 2]);
}

#[test]
fn log_probabilities_are_the_models_own_whatever_the_rules() {
    let (sender, reports) = mpsc::channel();
    let rules =
        LogitRules { bias: vec![(2, 50.0)], top_logprobs: Some(2), ..LogitRules::default() };
    let mut processor = LogitProcessor::new(&rules, Sampler::GREEDY, &[1], &[END], sender);
    processor.draw(&[0.3, 0.6, 0.1].map(|probability: f32| probability.ln() + 7.0)).unwrap();
    let Logprobs { chosen, top } = reports.try_recv().unwrap();
    assert_eq!([chosen.token, top[0].token, top[1].token], [2, 1, 0]);
    assert_close(&[chosen.value, top[0].value, top[1].value], &[0.1, 0.6, 0.3].map(f32::ln), 1e-5);
}
