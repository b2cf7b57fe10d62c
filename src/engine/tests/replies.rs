//! What a reply reports, and how it ends.

use super::*;

#[test]
fn events_counters_and_json_agree_on_a_repeated_paragraph() {
    let (mut engine, prompt) =
        (engine("tiny-llama3"), cases("tiny-llama3")[2].prompt_ids.repeat(2));
    let mut events = Vec::new();
    let reply = engine
        .generate(&prompt[..].into(), &request(200, Some(EAGER)), &Watch::default(), &mut |event| {
            events.push(event)
        })
        .unwrap();
    let committed = events
        .iter()
        .filter_map(|event| if let Event::Committed(token) = event { Some(token) } else { None });
    assert!(committed.eq(&reply.tokens));
    let count = |wanted: fn(&Event) -> bool| events.iter().filter(|event| wanted(event)).count();
    assert_eq!(count(|event| matches!(event, Event::Drafted(_))), reply.stats.drafted);
    assert_eq!(count(|event| *event == Event::Accepted), reply.stats.accepted);

    let json = json!(reply);
    let tokens = json["tokens"].as_array().unwrap();
    let from = |source: &str| tokens.iter().filter(|token| token["source"] == source).count();
    assert!(from("head") > 0 && from("lookup") > 0);
    assert_eq!(from("head") + from("lookup"), reply.stats.accepted);
    assert_eq!(from("head"), reply.heads.iter().map(|head| head.accepted).sum::<usize>());
    assert_eq!(
        tokens.iter().filter(|token| !token["rejected"].is_null()).count(),
        count(|event| *event == Event::Rejected)
    );
    assert_eq!(
        tokens.iter().map(|token| token["text"].as_str().unwrap()).collect::<String>(),
        reply.text
    );
}

#[test]
fn a_reply_without_drafts_says_why_and_is_never_estimated_to_gain() {
    let mut engine = load(&options(&fixture("tiny-llama3"), None)).unwrap();
    let heads_alone = Some(Drafting { lookup: false, ..AUTO });
    let reply = generate(&mut engine, &[5, 6, 7], &request(20, heads_alone));
    assert!(
        reply.stats.drafted == 0 && reply.pauses[0].starts_with("Nothing was drafted, because")
    );
    assert_close(&[reply.stats.estimated_speedup.unwrap() as f32], &[1.0], 1e-3);
    assert!(generate(&mut engine, &[5, 6, 7], &request(20, None)).pauses.is_empty());
}

#[test]
fn cancelling_keeps_the_reply_so_far_and_the_engine_usable() {
    let (mut engine, case, watch) =
        (engine("tiny-llama3"), &cases("tiny-llama3")[1], Watch::default());
    let cancel_at_a_draft = &mut |event| {
        if matches!(event, Event::Drafted(_)) {
            watch.cancel();
        }
    };
    let reply = engine
        .generate(&case.prompt_ids[..].into(), &request(32, Some(EAGER)), &watch, cancel_at_a_draft)
        .unwrap();
    assert_eq!(reply.stop_reason, StopReason::Cancelled);
    assert!(!reply.tokens.is_empty() && case.ids.starts_with(&ids(&reply)));
    assert_follows_transformers(&mut engine, case, Some(EAGER));
}

#[test]
fn nearest_level_is_used_and_no_calibration_means_auto() {
    let prompt = cases("tiny-qwen3").remove(0).prompt_ids;
    let asked = request(12, Some(Drafting { accuracy: Accuracy::Level(0.78), ..EAGER }));
    let calibrated = generate(&mut engine("tiny-qwen3"), &prompt, &asked);
    assert_eq!(calibrated.accuracy, Some(0.8));

    let heads = copy_of("tiny-qwen3/heads");
    std::fs::remove_file(heads.path().join("calibration.json")).unwrap();
    let mut engine = load(&options(&fixture("tiny-qwen3"), Some(heads.path()))).unwrap();
    assert!(engine.notes()[0].contains("no calibration"));
    let reply = generate(&mut engine, &prompt, &asked);
    assert!(reply.accuracy.is_none() && is_identical(&reply, &calibrated));
}

#[test]
fn empty_and_overlong_prompts_are_refused_with_their_sizes() {
    let engine = engine("tiny-llama3");
    let encode = |text: &str| {
        engine.encode(&Prompt::from_text(text).messages, Framing::Chat { thinking: false })
    };
    assert_refused(encode(" \n"), &["empty", "512"]);
    assert_refused(encode(&"~".repeat(600)), &["the prompt has 61", "context of 512"]);
    assert_refused(encode(&"~".repeat(1 << 20)), &["at least", "context of 512"]);
    assert_refused(encode(&"~".repeat(5 << 20)), &["4 MiB"]);
    assert_refused(
        Request { stop_texts: vec!["a".into(); 65], ..request(1, None) }.check(),
        &["64"],
    );
    assert_refused(
        Request { stop_texts: vec!["a".repeat(1025)], ..request(1, None) }.check(),
        &["1 KiB"],
    );
}
