//! How a reply is shown, and finding out why.

use super::*;
use crate::decode::Outcome;
use crate::gui::chat::Pace;
use crate::gui::settings::Method;

#[test]
fn markdown_is_laid_out_and_a_code_block_is_copied_alone() {
    let mut window = Window::open(settings());
    window.script(&[
        "# Plan\n\n- **one**\n\n```",
        "py\nif a:\n",
        "    b()\n```\n",
        "\n|x|y|\n|-|-|\n|1|[2](http://two.test)|",
    ]);
    for text in ["Plan", "one", "py", "if a:\n    b()", "y", "2 (http://two.test)"] {
        window.harness.get_by_label(text);
    }
    assert_eq!(window.copied_by("Copy the code").unwrap(), "if a:\n    b()");
    window.harness.get_by_label("2 (http://two.test)").click();
    window.harness.step();
    let commands = &window.harness.output().platform_output.commands;
    assert!(!commands.iter().any(|command| matches!(command, egui::OutputCommand::OpenUrl(_))));
}

#[test]
fn a_token_in_a_code_block_keeps_its_tint_and_its_reason() {
    let mut window = Window::open(settings());
    window.script_reply();
    let tokens =
        [("```\n", Source::Full), ("drafted_name", Source::DraftModel), ("\n```", Source::Full)];
    window.feed(tokens.map(|(text, source)| Event::Committed(token(text, source))));
    let code = window.harness.get_by_label("drafted_name").rect();
    let tints = |window: &Window| {
        let shapes = window.harness.output().shapes.iter();
        let is_behind = |own: &egui::epaint::RectShape| {
            code.expand(4.0).contains_rect(own.rect) && own.fill.a() > 0
        };
        shapes
            .filter(|clipped| matches!(&clipped.shape, egui::Shape::Rect(own) if is_behind(own)))
            .count()
    };
    assert_eq!(tints(&window), 1);
    window.hover("drafted_name");
    assert!(window.shows("The draft model drafted this, and the full model agreed"));
    window.app().state.settings.plain_text = true;
    window.harness.get_by_label("New chat").hover();
    window.harness.run_steps(4);
    assert_eq!(tints(&window), 0);
}

#[test]
fn code_is_coloured_and_a_drafted_symbol_of_a_formula_keeps_its_tint() {
    let mut window = Window::open(settings());
    window.script_reply();
    let tokens = [
        ("```python\nif a: pass\n```\n\\[ \\frac{1}{", Source::Full),
        ("y", Source::Lookup),
        ("} \\]", Source::Full),
    ];
    window.feed(tokens.map(|(text, source)| Event::Committed(token(text, source))));
    window.app().state.chats.open.end(None);
    let shapes = |window: &Window| {
        Vec::from_iter(window.harness.output().shapes.iter().map(|own| own.shape.clone()))
    };
    let is_coloured = |shape: &egui::Shape| matches!(shape, egui::Shape::Text(own) if own.galley.text() == "if a: pass" && own.galley.job.sections.len() > 3);
    let give_up = Instant::now() + Duration::from_secs(120);
    while !shapes(&window).iter().any(is_coloured) {
        assert!(Instant::now() < give_up, "the code was never coloured");
        window.harness.step();
    }
    let line = window.harness.get_by_label_contains("frac{1}{y}").rect();
    let inside: Vec<_> = shapes(&window)
        .into_iter()
        .filter(|own| line.contains(own.visual_bounding_rect().center()))
        .collect();
    let picture = inside
        .iter()
        .find(|own| own.texture_id() != egui::TextureId::default())
        .unwrap()
        .visual_bounding_rect();
    let tints: Vec<_> = inside
        .iter()
        .filter(|own| matches!(own, egui::Shape::Rect(own) if picture.contains_rect(own.rect)))
        .collect();
    assert!(tints.len() == 1 && tints[0].visual_bounding_rect().center().y > picture.center().y);
}

#[test]
fn in_both_views_a_draft_is_pending_until_verified_and_is_seen_to_go() {
    for shows_tokens in [false, true] {
        let mut window = Window::open(Settings { shows_tokens, ..settings() });
        window.script_reply();
        let [first, second] = [token(" a", Source::Head(0)), token(" b", Source::Lookup)];
        window.feed([Event::Drafted(first.clone()), Event::Drafted(second.clone())]);
        assert!(
            window.shows("Pending draft 1: ·a, Exit head 1")
                && window.shows("Pending draft 2: ·b, Lookup")
        );
        let replacement = Token { rejected: Some(Box::new(second)), ..token(" c", Source::Full) };
        window.feed([
            Event::Accepted,
            Event::Committed(first),
            Event::Rejected,
            Event::Committed(replacement),
        ]);
        assert!(window.shows("Rejected draft 2: ·b") && !window.shows("Pending draft"));
        window.feed((0..8).map(|_| Event::Committed(token(" d", Source::Full))));
        assert!(!window.shows("Rejected draft"));
    }
}

#[test]
fn the_tokens_view_shows_white_space_and_draws_only_what_is_in_view() {
    let mut window = Window::open(settings());
    window.script_reply();
    window.feed(
        ["你好", "🦙", "   \t", "\n\n", "end"]
            .map(|text| Event::Committed(token(text, Source::Full))),
    );
    window.press("Tokens");
    let top = |label| window.harness.get_by_label_contains(label).rect().top();
    assert!(top("你好") == top("🦙") && top("5: end") > top("🦙") + 40.0);
    window.hover("Token 3: ");
    assert!(window.shows("···\\t") && window.shows("The full model chose this itself"));
    window.harness.get_by_label("New chat").hover();

    let mut shapes_after = |count| {
        window.feed((0..count).map(|_| Event::Committed(token(" word", Source::Full))));
        window.harness.output().shapes.len()
    };
    let (short, long) = (shapes_after(295), shapes_after(3700));
    assert!(long < short * 5 / 4, "{short} shapes, then {long}");
    assert!(window.shows("Token 4000: ") && !window.shows("Token 1: "));
}

#[test]
fn thinking_that_the_template_opened_is_no_part_of_the_answer() {
    let model = copy_of("tiny-qwen3");
    std::fs::write(model.path().join("chat_template.jinja"), "{{ messages[0].content }}<think>\n")
        .unwrap();
    let mut window = Window::open(Settings { load: options(model.path(), None), ..settings() });
    window.send("Hello");
    let saved = &window.chat().turns[0].saved;
    assert!(!saved.answer.as_ref().unwrap().text().is_empty() && saved.spoken_answer().is_none());
    assert!(saved.answer.as_ref().unwrap().setup.seed.is_some(), "it was not sampled");
}

#[test]
fn thinking_is_folded_away_and_is_not_copied() {
    let mut window = Window::open(settings());
    window.script(&["<think>", "Pondering", "</think>", "\n\n", "Yes"]);
    assert!(window.shows("Yes") && !window.shows("Pondering"));
    window.click("Thought for 4 tokens");
    assert!(window.shows("Pondering") && !window.shows("<think>"));
    assert_eq!(window.copied_by("Copy the reply").unwrap(), "Yes");
}

#[test]
fn the_legend_adds_up_explains_itself_and_highlights() {
    let mut window = Window::open(settings());
    window.send("Hello");
    let (counts, total) = (window.reply(0).counts.clone(), window.reply(0).tokens().len());
    assert!(counts.len() > 2);
    for (source, count) in counts {
        assert!(window.shows(&format!("{}: {count} of {total} tokens", source.name())));
    }
    let head = window
        .reply(0)
        .tokens()
        .iter()
        .find(|token| token.source.head().is_some())
        .unwrap()
        .clone();
    let entry = format!("{}: ", head.source.name());
    window.hover(&entry);
    assert!(window.shows(&format!("guesses the next token after layer {}", head.depth)));
    window.click_containing(&entry);
    assert_eq!(window.app().state.highlight, Some(head.source));

    window.script(&["Plain"]);
    assert!(window.shows(&format!(
        "{entry}{} of {}",
        window.reply(0).counts[&head.source],
        total + 1
    )));
}

#[test]
fn one_control_picks_the_method_and_none_changes_the_reply() {
    let mut window = Window::open(settings());
    assert!(window.shows("It never changes the reply"));
    window.send("Hello");
    let text = window.reply(0).text.clone();
    for (name, method) in [
        ("Fastest", Method::Fastest),
        ("Exit heads only", Method::HeadsOnly),
        ("As in the paper", Method::Paper),
    ] {
        window.click(name);
        window.click("Regenerate");
        let drafting = window.chat().turns[0].run.as_ref().unwrap().request.drafting.unwrap();
        assert_eq!(
            (drafting.lookup, drafting.ungated),
            (method == Method::Fastest, method == Method::Paper)
        );
        assert_eq!(
            (drafting.uses_draft_model(true), &window.reply(0).text),
            (drafting.lookup, &text)
        );
    }
    window.click("Auto");
    assert_eq!(window.app().state.settings.method(), Some(Method::Fastest));

    window.harness.get_by_role_and_label(Role::Slider, "Accuracy").focus();
    window.finish();
    window.key(Modifiers::NONE, Key::ArrowRight);
    assert!(!window.app().state.settings.auto && window.app().state.settings.accuracy == 0.65);
}

#[test]
fn a_reply_is_run_once_and_compare_then_measures_it() {
    let mut window = Window::open(settings());
    window.send("Hello");
    assert!(window.chat().turns[0].full.is_none() && window.shows("Estimated "));
    window.click("Compare");
    assert!(window.shows("identical") && !window.shows("Estimated "));
    window.harness.get_by_label("Early exit");
    assert!(window.chat().turns[0].rerun.is_none());
    window.click("Compare");
    assert!(window.shows("identical") && window.harness.query_by_label("Early exit").is_none());

    // Another model cannot stand in for the one that gave the reply.
    let tokens = window.reply(0).tokens().to_vec();
    window.app().act(Action::Load(options(&fixture("tiny-qwen3"), None)));
    window.finish();
    window.click("Inspect");
    assert!(window.shows("Load tiny-llama3 to read this reply again"));
    window.click("Compare");
    assert!(window.chat().turns[0].full.is_none());
    window.click("Load tiny-llama3 and compare");
    assert!(window.chat().turns[0].rerun.is_some() && window.shows("identical"));
    assert_eq!(window.reply(0).tokens(), tokens);
}

#[test]
fn a_loss_is_admitted_and_auto_is_not_advised_on_auto() {
    for auto in [false, true] {
        let mut window = Window::open(Settings { auto, ..settings() });
        window.click("Always compare");
        window.send("Hello");
        let turn = &mut window.app().state.chats.open.turns[0];
        for (pane, rate) in [(Pane::Reply, 10.0), (Pane::Full, 20.0)] {
            turn.pane(pane).as_mut().unwrap().answer.figures.as_mut().unwrap().tokens_per_second =
                Some(rate);
        }
        turn.measure();
        let figures = turn.reply.as_mut().unwrap().answer.figures.as_mut().unwrap();
        (figures.drafted, figures.noise, figures.estimated_speedup) = (5, None, None);
        window.click("Inspect");
        window.click("Figures");
        assert!(window.shows("0.50× the speed") && window.shows("Drafting was slower here"));
        assert_eq!(window.shows("Auto drafts only where it pays"), !auto);
    }
}

#[test]
fn a_reply_of_one_token_has_no_speedup() {
    let mut window = Window::open(Settings { max_tokens: Some(1), compare: true, ..settings() });
    window.send("Hello");
    assert!(window.shows("identical") && !window.shows("×") && !window.shows("tokens/s"));
}

#[test]
fn the_inspector_leads_with_the_run_and_the_timeline_marks_its_token() {
    let mut window =
        Window::open(Settings { max_tokens: Some(30), shows_tokens: true, ..settings() });
    window.send("Hello");
    window.click_containing("Token 1: ");
    assert!(window.shows("because the first token comes with the prompt"));
    let is_held_back =
        |token: &Token| token.looks.iter().any(|look| look.outcome == Outcome::OverThreshold);
    let index = window.reply(0).tokens().iter().position(is_held_back).unwrap();
    for _ in 0..index {
        window.key(Modifiers::NONE, Key::ArrowRight);
    }
    window.harness.get_by_label(&format!("Token {}", index + 1));
    let top = |label| window.harness.get_all_by_label_contains(label).next().unwrap().rect().top();
    assert!(top("was over its threshold of") < top("read afterwards"));

    window.click("Timeline");
    let text = crate::engine::reply::spell_out(&window.reply(0).tokens()[index].text);
    let marked = window.harness.get_by_label_contains("It is the chosen token").accesskit_node();
    assert!(marked.value().or(marked.label()).unwrap().contains(&text));
    window.click("Close the drawer");
    assert!(!window.shows("Round "));
}

#[test]
fn a_recorded_run_plays_with_no_model_and_slow_motion_keeps_its_ratio() {
    let mut window = Window::open(Settings::default());
    window.click("Watch a recorded run");
    assert!(window.shows("This run was recorded with") && window.shows("identical"));
    assert!(window.app().state.chats.list.is_empty());
    window.harness.key_press_modifiers(Modifiers::COMMAND, Key::K);
    window.harness.step();
    assert!(window.chat().turns[0].replay.is_some());
    window.key(Modifiers::NONE, Key::Escape);

    let turn = &mut window.app().state.chats.open.turns[0];
    let recorded = [0, 1].map(|side| turn.sides()[side].events.last().unwrap().0);
    turn.play(Some(Pace::Slow));
    let (mut now, mut early_exit_ended) = (0.0, 0.0);
    while turn.replay.is_some() {
        turn.advance_replay(now.into());
        early_exit_ended = if turn.sides()[0].is_running { now } else { early_exit_ended };
        now += 0.01;
    }
    assert!(now > 3.0 * recorded[1]);
    crate::testing::assert_close(&[now / early_exit_ended], &[recorded[1] / recorded[0]], 0.01);
}
