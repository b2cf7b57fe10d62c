use std::sync::mpsc;

use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::decode::StopReason;
use crate::engine::Engine;
use crate::engine::queue::{self, QUEUE_LIMIT, Submission};
use crate::engine::reply::Reply;
use crate::engine::request::Request;
use crate::sample::Sampler;
use crate::testing::*;

/// Hands every order in before the batch starts, and gives each one's end with its number, in the
/// order in which they ended.
pub fn batch_of(
    engine: &mut Engine,
    sequences: usize,
    orders: Vec<(Vec<u32>, Request, Watch)>,
) -> Vec<(usize, Result<Reply>)> {
    let ((sender, receiver), (ends, ended)) = (queue::channel(), mpsc::channel());
    for (number, (prompt, request, watch)) in orders.into_iter().enumerate() {
        let ends = ends.clone();
        let on_end = Box::new(move |reply| ends.send((number, reply)).unwrap());
        sender.submit(Submission {
            prompt: prompt[..].into(),
            request,
            watch,
            on_event: Box::new(drop),
            on_end,
        });
    }
    drop(sender);
    engine.serve(receiver, sequences, &Watch::default(), &|_| {}).unwrap();
    ended.try_iter().collect()
}

#[test]
fn a_reply_in_a_batch_is_the_one_that_it_gets_alone() {
    let draft_model = Some(fixture("tiny-llama3").to_string_lossy().into_owned());
    let options = options(&fixture("tiny-qwen3"), Some(&fixture("heads-v1")));
    let mut engine = load(&crate::load::LoadOptions { draft_model, ..options }).unwrap();
    let (mut random, text) =
        (fastrand::Rng::with_seed(0), cases("tiny-qwen3")[2].prompt_ids.repeat(3));
    let mut order = |number: usize| {
        let sampler =
            Sampler { temperature: (number % 2) as f32, seed: number as u64, ..Sampler::GREEDY };
        let request = request(random.usize(1..24), [None, Some(EAGER), Some(AUTO)][number % 3]);
        (
            text[..random.usize(1..if number.is_multiple_of(8) { 300 } else { 40 })].to_vec(),
            Request { sampler, reuse_cache: true, ..request },
            Watch::default(),
        )
    };
    let orders: Vec<_> = (0..70).map(&mut order).collect();
    let alone = |(prompt, request, _): &(Vec<u32>, Request, Watch)| {
        generate(
            &mut engine,
            prompt,
            &Request { drafting: None, reuse_cache: false, ..request.clone() },
        )
    };
    let wanted: Vec<Reply> = orders.iter().map(alone).collect();
    for sequences in [1, 3, 64] {
        let ends = batch_of(&mut engine, sequences, orders.clone());
        let replies: Vec<_> =
            ends.into_iter().map(|(number, reply)| (number, reply.unwrap())).collect();
        assert_eq!(replies.len(), orders.len());
        assert!(replies.iter().all(|(number, reply)| is_identical(reply, &wanted[*number])));
        assert!(replies.iter().any(|(_, reply)| reply.stats.accepted > 0));
        assert!(replies.iter().any(|(_, reply)| reply.stats.cached_tokens > 0));
    }
}

#[test]
fn a_long_prompt_holds_no_short_reply_up() {
    let order = |length| (vec![9; length], request(3, None), Watch::default());
    let ends = batch_of(&mut engine("tiny-qwen3"), 2, vec![order(480), order(5)]);
    assert_eq!(ends.iter().map(|end| end.0).collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn a_full_queue_refuses_and_a_client_that_left_gets_no_work() {
    let left = Watch::default();
    left.cancel();
    let ends = batch_of(
        &mut engine("tiny-qwen3"),
        1,
        vec![(vec![9], request(3, None), left); QUEUE_LIMIT + 1],
    );
    assert!(matches!(ends[0], (QUEUE_LIMIT, Err(Error::Busy(_)))));
    assert_eq!(
        ends.iter().filter(|end| matches!(end.1, Err(Error::Cancelled))).count(),
        QUEUE_LIMIT
    );
}

#[test]
fn a_client_that_leaves_in_prefill_or_in_its_reply_frees_its_sequence_within_a_step() {
    for (length, most_tokens) in [(480, 0), (5, 3)] {
        let (mut engine, (sender, receiver), (ends, ended)) =
            (engine("tiny-qwen3"), queue::channel(), mpsc::channel());
        let (watch, steps) = (Watch::default(), std::cell::Cell::new(0));
        let on_end = Box::new(move |reply| ends.send(reply).unwrap());
        sender.submit(Submission {
            prompt: vec![9; length][..].into(),
            request: request(400, None),
            watch: watch.clone(),
            on_event: Box::new(drop),
            on_end,
        });
        drop(sender);
        let leave_in_step_3 = |load: queue::Occupancy| {
            steps.set(steps.get() + load.running);
            if steps.get() == 3 {
                watch.cancel();
            }
        };
        engine.serve(receiver, 1, &Watch::default(), &leave_in_step_3).unwrap();
        let reply = ended.try_recv().unwrap().unwrap();
        assert_eq!(
            (steps.get(), reply.tokens.len(), reply.stop_reason),
            (3, most_tokens, StopReason::Cancelled)
        );
    }
}
