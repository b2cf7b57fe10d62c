//! Rules for the logits, and predictions, through the whole engine.

use super::batch::batch_of;
use crate::base::watch::Watch;
use crate::decode::{Source, StopReason};
use crate::engine::reply::Reply;
use crate::engine::request::Request;
use crate::load::LoadOptions;
use crate::logits::LogitRules;
use crate::logits::logprobs::Logprobs;
use crate::logits::penalties::Penalties;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::EncodedPrompt;
use crate::text::thinking::Thinking;

fn random_request(random: &mut fastrand::Rng) -> Request {
    let mut pick = |values: &[f32]| values[random.usize(..values.len())];
    let penalties = Penalties {
        presence: pick(&[0.0, -1.0, 1.5]),
        frequency: pick(&[0.0, -0.5, 0.7]),
        repetition: pick(&[1.0, 0.7, 1.3]),
    };
    let (temperature, top_p, min_p) =
        (pick(&[0.0, 0.7, 1.5]), pick(&[1.0, 0.8]), pick(&[0.0, 0.2]));
    let rules = LogitRules {
        penalties,
        min_p,
        bias: vec![(0, pick(&[0.0, 9.0])), (40, pick(&[0.0, 6.0, -100.0]))],
        min_tokens: random.usize(..12),
        top_logprobs: random.bool().then_some(3),
        scores_prompt: random.usize(..4) == 0,
        ..LogitRules::default()
    };
    Request {
        sampler: Sampler { temperature, top_p, seed: random.u64(..), ..Sampler::GREEDY },
        rules: if random.usize(..6) == 0 { LogitRules::default() } else { rules },
        ignore_eos: random.bool(),
        stop_tokens: vec![random.u32(30..50)],
        reuse_cache: true,
        ..request(24, Some([EAGER, AUTO][random.usize(..2)]))
    }
}

#[track_caller]
fn assert_same(reply: &Reply, wanted: &Reply) {
    let logprobs =
        |reply: &Reply| reply.tokens.iter().map(|token| token.logprobs.clone()).collect::<Vec<_>>();
    assert_eq!((ids(reply), reply.stop_reason), (ids(wanted), wanted.stop_reason));
    assert_eq!(logprobs(reply), logprobs(wanted));
    assert_eq!(reply.prompt_logprobs, wanted.prompt_logprobs);
}

#[test]
fn under_any_rules_a_seed_gives_one_reply_drafted_or_not_and_alone_or_in_a_batch() {
    let draft_model = Some(fixture("tiny-llama3").to_string_lossy().into_owned());
    let options = options(&fixture("tiny-qwen3"), Some(&fixture("tiny-qwen3/heads")));
    let mut engine = load(&LoadOptions { draft_model, ..options }).unwrap();
    let (mut random, text) =
        (fastrand::Rng::with_seed(0), cases("tiny-qwen3")[2].prompt_ids.repeat(2));
    let order =
        |_| (text[..random.usize(1..60)].to_vec(), random_request(&mut random), Watch::default());
    let orders: Vec<_> = (0..48).map(order).collect();
    let plain = |(prompt, request, _): &(Vec<u32>, Request, Watch)| {
        generate(
            &mut engine,
            prompt,
            &Request { drafting: None, reuse_cache: false, ..request.clone() },
        )
    };
    let wanted: Vec<Reply> = orders.iter().map(plain).collect();
    for sequences in [1, 5] {
        let mut accepted = 0;
        for (number, reply) in batch_of(&mut engine, sequences, orders.clone()) {
            let reply = reply.unwrap();
            assert_same(&reply, &wanted[number]);
            accepted += reply.stats.accepted;
        }
        assert!(accepted > 0);
    }
}

#[test]
fn ignore_eos_min_tokens_and_stop_tokens_decide_where_a_reply_ends() {
    let mut engine = engine("tiny-qwen3");
    let rules = LogitRules { bias: vec![(0, 100.0), (40, 50.0)], ..LogitRules::default() };
    let ends_at_once = Request { rules: rules.clone(), ..request(6, Some(EAGER)) };
    let mut reply = |request: Request| ids(&generate(&mut engine, &[9, 10], &request));
    assert_eq!(reply(ends_at_once.clone()), [0; 0]);
    assert_eq!(reply(Request { ignore_eos: true, ..ends_at_once.clone() }), [0; 6]);
    assert_eq!(
        reply(Request { rules: LogitRules { min_tokens: 3, ..rules }, ..ends_at_once }),
        [40; 3]
    );

    let free = reply(request(6, None));
    let stopped = reply(Request { stop_tokens: vec![free[4]], ..request(6, Some(EAGER)) });
    assert_eq!(stopped, free[..free.iter().position(|&token| token == free[4]).unwrap()]);
}

#[test]
fn a_scored_prompt_has_each_tokens_log_probability_after_those_before_it() {
    let mut engine = engine("tiny-llama3");
    // Long enough to be read in several steps.
    let prompt: Vec<u32> = (0..300).map(|index| 5 + index * 7 % 370).collect();
    let rules = LogitRules { scores_prompt: true, top_logprobs: Some(2), ..LogitRules::default() };
    let scored = Request { rules, reuse_cache: true, ..request(1, Some(AUTO)) };
    generate(&mut engine, &prompt, &scored);
    let scores = generate(&mut engine, &prompt, &scored).prompt_logprobs;
    assert_eq!(scores.len(), prompt.len() - 1);
    for place in [1, 2, 64, 65, 128, 256, 257, 299] {
        let wanted = Logprobs::new(&first_logits(&mut engine, &prompt[..place]), prompt[place], 2);
        assert_eq!(scores[place - 1], wanted);
    }
}

#[test]
fn a_prediction_drafts_what_it_has_right_and_never_changes_the_reply() {
    let mut engine = load(&options(&fixture("tiny-llama3"), None)).unwrap();
    let tokens = cases("tiny-llama3")[0].prompt_ids.clone();
    let sampler = Sampler { temperature: 3.0, seed: 1, ..Sampler::GREEDY };
    let plain = Request { sampler, ignore_eos: true, ..request(120, None) };
    let wanted = ids(&generate(&mut engine, &tokens, &plain));
    let mut predicted_tokens = |prediction: Vec<u32>| {
        let prompt =
            EncodedPrompt { tokens: tokens.clone(), prediction, ..EncodedPrompt::default() };
        let drafted = Request { drafting: Some(EAGER), ..plain.clone() };
        let reply = engine.generate(&prompt, &drafted, &Watch::default(), &mut |_| {}).unwrap();
        assert_eq!((ids(&reply), reply.stop_reason), (wanted.clone(), StopReason::Length));
        reply.tokens.iter().filter(|token| token.source == Source::Prediction).count()
    };
    assert!(predicted_tokens(wanted.clone()) > 90);
    assert!(
        predicted_tokens([&wanted[..30], &[7; 9], &wanted[35..80], &wanted[90..]].concat()) > 70
    );
    assert!(predicted_tokens((5..300).collect()) < 10);
}

#[test]
fn the_controls_of_the_answer_leave_the_thinking_alone() {
    let mut engine = engine("tiny-qwen3");
    let prompt =
        EncodedPrompt { thinking: Thinking::Begun, ..cases("tiny-qwen3")[0].prompt_ids[..].into() };
    let rules = LogitRules { thinking_budget: Some(12), ..LogitRules::default() };
    let plain = Request { rules: rules.clone(), ignore_eos: true, ..request(40, Some(EAGER)) };
    let mut reply = |request: Request| {
        engine.generate(&prompt, &request, &Watch::default(), &mut |_| {}).unwrap()
    };
    let free = reply(plain.clone());
    assert!(!free.thinking.is_empty() && !free.answer.is_empty(), "{}", free.text);

    let thought = ids(&free)[..12].to_vec();
    let bias = vec![(40, 100.0)];
    let biased = reply(Request { rules: LogitRules { bias, ..rules.clone() }, ..plain.clone() });
    assert_eq!((&biased.thinking, ids(&biased).last()), (&free.thinking, Some(&40)));
    let by_token = reply(Request { stop_tokens: thought, ..plain.clone() });
    let by_text = reply(Request { stop_texts: vec![free.thinking.clone(), "</".into()], ..plain });
    for stopped in [by_token, by_text] {
        assert!(
            stopped.thinking == free.thinking && stopped.text.contains("</think>"),
            "{}",
            stopped.text
        );
    }
}
