//! The binary, as scripts use it.
#![cfg(test)]

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const TINY: &str = "--model tests/fixtures/tiny-llama3 --heads tests/fixtures/tiny-llama3/heads";

/// `flags` is split at spaces; `rest` is passed as it is.
fn dssd(flags: &str, rest: &[&str], home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dssd"));
    command.args(flags.split_whitespace()).args(rest);
    command
        .env("DSSD_HOME", home)
        .env("HF_HOME", home)
        .env("XDG_DATA_HOME", home)
        .env("HF_HUB_OFFLINE", "1");
    for name in [
        "HF_HUB_CACHE",
        "DISPLAY",
        "WAYLAND_DISPLAY",
        "WAYLAND_SOCKET",
        "NO_COLOR",
        "CLICOLOR_FORCE",
    ] {
        command.env_remove(name);
    }
    command
}

fn run(flags: &str, rest: &[&str]) -> Output {
    dssd(flags, rest, tempfile::tempdir().unwrap().path()).output().unwrap()
}

#[track_caller]
fn json(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_has(value: &Value, fields: &str) {
    for field in fields.split_whitespace() {
        assert!(value.get(field).is_some(), "no `{field}` in {value}");
    }
}

#[track_caller]
fn assert_fails(output: Output, code: i32, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(
        output.stdout.is_empty() && message.contains("error: ") && message.contains(words),
        "{message}"
    );
}

#[test]
fn generate_json_has_the_promised_fields_and_plain_output_is_its_text() {
    let flags = format!("generate {TINY} --ungated --max-tokens 30");
    let reply = json(run(&flags, &["Hello", "--json"]));
    assert_has(&reply, "text prompt_ids stop_reason tokens stats device");
    assert_has(
        &reply["stats"],
        "prefill_seconds decode_seconds tokens_per_second drafted accepted mean_exit_depth",
    );
    assert_has(&reply["tokens"][0], "id text source head depth uncertainty rejected");
    assert_eq!(
        run(&flags, &["Hello"]).stdout,
        format!("{}\n", reply["text"].as_str().unwrap()).as_bytes()
    );
}

#[test]
fn a_fresh_seed_is_reported_and_gives_the_full_model_the_same_reply() {
    let flags =
        format!("generate {TINY} --json --temperature 1.5 --top-p 0.95 --max-tokens 30 Hello");
    let [first, second] = [(), ()].map(|()| json(run(&flags, &["--ungated"])));
    assert_ne!(first["seed"], second["seed"]);
    assert_eq!(
        json(run(&flags, &["--full", "--seed", &first["seed"].to_string()]))["text"],
        first["text"]
    );
}

#[test]
fn dash_reads_the_prompt_as_an_editor_saves_it() {
    let (flags, home) =
        (format!("generate {TINY} --json --raw --max-tokens 1"), tempfile::tempdir().unwrap());
    let mut child = dssd(&flags, &["-"], home.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all("\u{feff}One\r\ntwo\r\n".as_bytes()).unwrap();
    assert_eq!(
        json(child.wait_with_output().unwrap())["prompt_ids"],
        json(run(&flags, &["One\ntwo"]))["prompt_ids"]
    );
}

#[test]
fn a_coloured_reply_holds_no_control_characters_but_its_colours() {
    let (flags, home) = (
        format!("generate {TINY} --temperature 9 --seed 1 --max-tokens 300 Hello"),
        tempfile::tempdir().unwrap(),
    );
    let is_command = |c: char| c.is_control() && !"\n\t".contains(c);
    assert!(json(run(&flags, &["--json"]))["text"].as_str().unwrap().contains(is_command));
    let coloured = String::from_utf8(
        dssd(&flags, &[], home.path()).env("CLICOLOR_FORCE", "1").output().unwrap().stdout,
    )
    .unwrap();
    assert!(
        coloured.contains("\x1b[48;2;244;206;75m Lookup: ") && coloured.contains("m  Full model: ")
    );
    let without_colours = ["\x1b[38;2;", "\x1b[48;2;", "\x1b[0m"]
        .iter()
        .fold(coloured, |text, code| text.replace(code, ""));
    assert!(!without_colours.contains(is_command));
}

#[test]
fn compare_reports_each_prompt_and_gives_both_sides_one_date() {
    let folder = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir("tests/fixtures/tiny-qwen3")
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    // This date is different at every rendering.
    std::fs::write(
        folder.path().join("chat_template.jinja"),
        "{{ messages[0].content }}{{ strftime_now('%f') }}",
    )
    .unwrap();
    let prompts = folder.path().join("prompts.jsonl");
    std::fs::write(
        &prompts,
        "{\"prompt\": \"One\", \"category\": \"a\"}\n{\"turns\": [\"Two\"]}\n",
    )
    .unwrap();
    let flags =
        "compare --json --stock --repeats 2 --max-tokens 8 --heads tests/fixtures/tiny-qwen3/heads";
    let result = json(run(
        flags,
        &["--model", folder.path().to_str().unwrap(), "--prompts", prompts.to_str().unwrap()],
    ));
    assert_eq!(
        (&result["identical"], &result["prompts"][0]["category"]),
        (&true.into(), &"a".into())
    );
    assert_has(&result, "speedup speedup_range end_to_end_speedup device");
    assert_has(&result["sources"][0], "source head tokens share_of_tokens drafted gain");
    assert_eq!(result["categories"][0]["speedup"], result["prompts"][0]["speedup"]);
    assert_has(&result["prompts"][1], "category speedup");
    for side in ["full", "early_exit", "stock"] {
        assert_has(&result[side], "tokens_per_second prefill_tokens_per_second");
    }
}

#[test]
fn auto_is_the_default_unless_thresholds_are_to_be_followed() {
    let level = |flags: &[&str]| {
        json(run(&format!("generate {TINY} --json --max-tokens 2 Hello"), flags))["accuracy"]
            .clone()
    };
    assert_eq!([level(&[]), level(&["--ungated"])], [Value::Null, 0.75.into()]);
}

#[test]
fn quick_heads_are_made_once_when_a_flag_first_wants_heads() {
    let home = tempfile::tempdir().unwrap();
    let generate = |flags: &[&str]| {
        let command = "generate --json --model tests/fixtures/tiny-qwen3 --max-tokens 3 Hello";
        let output = dssd(command, flags, home.path()).output().unwrap();
        let were_made = String::from_utf8_lossy(&output.stderr).contains("are being made");
        (json(output)["heads_used"]["id"].as_str().unwrap().to_owned(), were_made)
    };
    assert_eq!(generate(&[]), ("none".into(), false));
    assert_eq!(generate(&["--ungated", "--heads", "none"]), ("none".into(), false));
    assert_eq!(generate(&["--no-lookup"]), ("quick".into(), true));
    assert_eq!(generate(&["--accuracy", "0.9"]), ("quick".into(), false));
}

#[test]
fn trained_heads_are_found_again_without_a_flag() {
    let home = tempfile::tempdir().unwrap();
    let run = |flags: &str, rest: &[&str]| {
        json(
            dssd(&format!("--json --model tests/fixtures/tiny-qwen3 {flags}"), rest, home.path())
                .output()
                .unwrap(),
        )
    };
    let head_count =
        || run("generate --max-tokens 3 Hello", &[])["heads"].as_array().unwrap().len();
    assert_eq!(head_count(), 0);
    let trained =
        run("train --minutes 0.03 --out", &[home.path().join("my heads").to_str().unwrap()]);
    assert!(
        trained["data"]["training_tokens"].as_u64() > Some(0)
            && home.path().join("my heads/heads.safetensors").exists()
    );
    assert_eq!(head_count(), 4);
}

#[test]
fn heads_are_listed_switched_and_removed_and_each_reply_names_its_own() {
    let home = tempfile::tempdir().unwrap();
    let out = home.path().join("out");
    let ask = |flags: &str, rest: &[&str]| {
        json(dssd(&format!("{flags} --json"), rest, home.path()).output().unwrap())
    };
    let model = ["--model", "tests/fixtures/tiny-qwen3"];
    let drafted_by = || ask("generate Hello --max-tokens 2", &model)["heads_used"]["id"].clone();
    let id = ask(&format!("train --minutes 0.01 --out {}", out.display()), &model)["id"].clone();
    assert_eq!(drafted_by(), id);

    let listed = ask("heads use none", &model);
    let sets = &listed["models"][0]["sets"];
    assert!(
        sets[0]["id"] == id
            && sets[0]["heads"][0]["agreement"].is_number()
            && sets.as_array().unwrap().last().unwrap()["in_use"] == true
    );
    assert_eq!(drafted_by(), "none");
    ask("heads use", &[id.as_str().unwrap()]);
    assert_eq!(drafted_by(), id);
    ask("heads remove", &[id.as_str().unwrap()]);
    assert!(drafted_by() == "none" && out.join("heads.safetensors").exists());
}

#[test]
fn failures_exit_1_and_bad_usage_exits_2() {
    assert_fails(run("generate --model no-such-model Hello", &[]), 1, "no-such-model");
    assert_fails(run("generate --json Hello", &[]), 1, "HF_HUB_OFFLINE");
    assert_fails(run(&format!("generate {TINY}"), &[""]), 1, "empty");
    assert_fails(
        run(&format!("generate {TINY} --device cuda --vram 0 Hello"), &[]),
        1,
        "--device cpu",
    );
    assert_fails(run(&format!("generate {TINY} --context 9999 Hello"), &[]), 1, "512");
    for flag in [
        "--accuracy 75",
        "--temperature nan",
        "--temperature -1",
        "--top-p 2",
        "--threads 0",
        "--max-tokens 0",
        "--vram much",
    ] {
        assert_fails(
            run(&format!("generate {TINY} {flag} Hello"), &[]),
            2,
            flag.split(' ').next().unwrap(),
        );
    }
}

#[test]
fn a_closed_output_pipe_ends_the_program_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let home = tempfile::tempdir().unwrap();
    let output = dssd(&format!("generate {TINY} --full Hello"), &[], home.path())
        .stdout(writer)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_display_the_message_points_to_generate() {
    assert_fails(run("", &[]), 1, "dssd generate");
}

#[test]
fn downloads_go_through_the_proxy_in_the_environment() {
    let (proxy, home) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = dssd("generate Hello", &[], home.path());
    for name in ["HF_HUB_OFFLINE", "NO_PROXY", "no_proxy"] {
        command.env_remove(name);
    }
    command
        .env("HF_ENDPOINT", format!("https://{hub}"))
        .env("ALL_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
    let (sender, first_line) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut reader = std::io::BufReader::new(proxy.accept().unwrap().0);
        sender.send(std::io::BufRead::lines(&mut reader).next().unwrap().unwrap()).unwrap();
    });
    assert_fails(command.output().unwrap(), 1, "any proxy");
    assert!(first_line.try_recv().unwrap().starts_with(&format!("CONNECT {hub}")));
}

#[test]
fn every_command_with_json_prints_one_object() {
    let commands = [
        ("lens Hello --max-tokens 3", "text tokens"),
        ("sweep --max-tokens 3", "version settings verdict"),
        ("inspect", "metadata architecture tokenizer estimate plan most_tokens_per_second"),
        (
            "tune --ttft none --tpot none --concurrency 2 --request-rate 500 --max-tokens 3",
            "concurrency request_rate early_exit full",
        ),
    ];
    for (command, fields) in commands {
        assert_has(&json(run(&format!("{command} {TINY} --json"), &[])), fields);
    }
    assert!(String::from_utf8(run("completions bash", &[]).stdout).unwrap().contains("--accuracy"));
}

#[test]
fn limits_that_cannot_be_met_exit_1_with_the_best_figures_and_no_profile() {
    let folder = tempfile::tempdir().unwrap();
    let profile = folder.path().join("profile.json");
    let output =
        run(&format!("tune {TINY} --tpot 1e-9 --max-tokens 3 --out"), &[profile.to_str().unwrap()]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("The closest was concurrency 1"));
    assert!(output.status.code() == Some(1) && !profile.exists());
    for limit in ["0", "-1", "NaN"] {
        assert_fails(run("tune --ttft", &[limit]), 2, "over 0");
    }
}

#[test]
#[cfg(all(unix, feature = "server"))]
fn serve_applies_a_profile_and_ends_cleanly_on_a_signal() {
    let home = tempfile::tempdir().unwrap();
    let flags = "serve --port 0 --profile tests/fixtures/profile-v1.json";
    let mut server = dssd(flags, &[], home.path()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(server.stderr.take().unwrap()))
        .map(Result::unwrap);

    lines.find(|line| line.starts_with("Serving tiny-llama3")).unwrap();
    Command::new("kill").arg(server.id().to_string()).status().unwrap();
    assert!(server.wait().unwrap().success());
}

#[test]
#[cfg(unix)]
fn an_export_that_is_cut_short_leaves_the_old_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    std::fs::write(&plot, "old").unwrap();
    // Past the size limit a write kills the process or, with that signal ignored, fails.
    for (signal, code) in [("''", Some(1)), ("-", None)] {
        let script = format!(
            r#"trap {signal} XFSZ; ulimit -c 0; ulimit -f 1; exec "$0" sweep --open tests/fixtures/saved-run-v1.json --out "$1""#
        );
        let output = Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_dssd")])
            .arg(&plot)
            .output()
            .unwrap();
        assert_eq!((output.status.code(), std::fs::read(&plot).unwrap()), (code, b"old".into()));
    }
}

#[test]
fn a_schema_file_shapes_the_reply_and_penalties_keep_it_the_full_models() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("schema.json");
    let with_schema = |schema: &str| {
        std::fs::write(&file, schema).unwrap();
        run(&format!("generate {TINY} --json Hello --json-schema"), &[file.to_str().unwrap()])
    };
    assert_eq!(json(with_schema("\u{feff}{\"const\":\r\n[1,2]}\r\n"))["text"], "[1, 2]");
    assert_fails(with_schema("type: object"), 1, "it is not JSON");
    let distinct_objects = r#"{"items": {"type": "object"}, "uniqueItems": true}"#;
    assert_fails(with_schema(distinct_objects), 1, "uniqueItems");

    let text = |flags: &str| {
        let usual =
            format!("generate {TINY} --json Hello --max-tokens 60 --temperature 1.5 --seed 3");
        json(run(&format!("{usual} {flags}"), &[]))["text"].clone()
    };
    for flag in
        ["--min-p 0.9", "--presence-penalty -2", "--frequency-penalty -2", "--repetition-penalty 5"]
    {
        let drafted = text(&format!("{flag} --ungated"));
        assert_eq!(drafted, text(&format!("{flag} --full")));
        assert_ne!(drafted, text("--full"), "{flag}");
    }
}

#[test]
fn an_output_that_would_replace_an_input_or_a_model_fails_before_the_work() {
    let folder = tempfile::tempdir().unwrap();
    let (prompts, model) = (folder.path().join("prompts.json"), folder.path().join("model.gguf"));
    std::fs::write(&prompts, "[\"Hello\"]").unwrap();
    std::fs::copy("tests/fixtures/gguf/tiny-qwen3.gguf", &model).unwrap();
    let (prompts, model) = (prompts.to_str().unwrap(), model.to_str().unwrap());
    // The default model is not there to be loaded, so that error would show that work had begun.
    for command in ["sweep", "tune"] {
        assert_fails(run(command, &["--prompts", prompts, "--out", prompts]), 1, "would replace");
    }
    assert_fails(run("compare Hello --record", &[&format!("{prompts}/below")]), 1, "cannot write");
    assert_fails(run("compare Hello", &["--model", model, "--record", model]), 1, "would replace");
    assert_fails(run("synthetic qwen3-0.6b --out", &[model]), 1, "is a real model");
}

#[test]
fn the_free_memory_can_be_stated() {
    assert_fails(
        run(&format!("generate Hello {TINY} --ram 1MB"), &[]),
        1,
        "say how much with --ram",
    );
    assert!(run(&format!("generate Hello {TINY} --ram 1GB --max-tokens 1"), &[]).status.success());
}
