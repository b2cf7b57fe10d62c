//! What the binary does when a GPU is too old, too small, too slow, wrong or lost.
#![cfg(test)]
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::path::Path;
use std::process::Command;

use serde_json::Value;

const GENERATE: &str = "generate Hello --json --model tests/fixtures/tiny-qwen3 --heads tests/fixtures/heads-v1 \
    --ungated --accuracy 0.6 --temperature 0.8 --seed 1 --repetition-penalty 1.1 --max-tokens 12";

struct Outcome {
    /// Null if the command failed.
    reply: Value,
    message: String,
}

/// `fault` is one of the variables that `tests/cuda/driver.cpp` lists, with its value.
fn run(device: &str, fault: &str, home: &Path) -> Outcome {
    let mut command = Command::new("tests/cuda/emulate.sh");
    command
        .arg(env!("CARGO_BIN_EXE_dssd"))
        .args(GENERATE.split_whitespace())
        .args(["--device", device]);
    let (name, value) = fault.split_once('=').unwrap();
    let output =
        command.env(format!("EMULATED_GPU_{name}"), value).env("DSSD_HOME", home).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{message}");
    Outcome { reply: serde_json::from_slice(&output.stdout).unwrap_or_default(), message }
}

/// The launches, the calls that submitted them, and the round trips to the host.
fn counts(home: &Path) -> Vec<usize> {
    let Outcome { reply, message } = run("auto", "COUNTS=1", home);
    assert!(reply["device"].as_str().unwrap().starts_with("cuda"), "{message}");
    let line = message.lines().find(|line| line.starts_with("launches")).unwrap();
    line.split(' ').filter_map(|word| word.parse().ok()).collect()
}

#[track_caller]
fn assert_falls_back(fault: &str, cause: &str, wanted: &Value, home: &Path) {
    let Outcome { reply, message } = run("auto", fault, home);
    assert!(
        message.contains("note: The GPU is not used") && message.contains(cause),
        "{fault}: {message}"
    );
    assert_eq!((&reply["text"], &reply["device"]), (&wanted["text"], &wanted["device"]), "{fault}");
}

#[test]
#[ignore = "needs g++"]
fn each_fault_ends_in_the_cpus_reply_under_auto_and_in_a_clear_error_under_cuda() {
    let home = tempfile::tempdir().unwrap();
    let wanted = run("cpu", "COUNTS=0", home.path()).reply;
    let faults = [
        ("VERSION=11080", "runs CUDA 11.8"),
        ("CAPABILITY=61", "compute capability 6.1"),
        ("JIT=221", "cannot compile"),
        ("JIT=9999", "CUDA error 9999"),
        ("TAKEN=8589400000", "out of memory"),
        ("WRONG=_many", "wrong results"),
        ("WRONG=_few", "a token alone differs"),
        ("WRONG=attend", "wrong results"),
        ("WRONG=pick", "another token"),
        ("WRONG_GRAPHS=1", "wrong results"),
        ("LAUNCHES=30", "failed or was lost"),
    ];
    for (fault, cause) in faults {
        let Outcome { reply, message } = run("cuda", fault, home.path());
        assert!(
            reply.is_null() && message.contains(cause) && message.contains("--device cpu"),
            "{fault}: {message}"
        );
        assert_falls_back(fault, cause, &wanted, home.path());
    }
    assert!(run("cuda", "MEMORY=100000000", home.path()).message.contains("the GPU's budget"));
    assert_eq!(run("auto", "MEMORY=100000000", home.path()).reply["device"], wanted["device"]);
    assert_falls_back("NANOSECONDS=1000000000", "the CPU runs this model", &wanted, home.path());
}

#[test]
#[ignore = "needs g++"]
fn a_pass_is_remembered_and_a_device_that_is_lost_at_any_point_costs_no_token() {
    let home = tempfile::tempdir().unwrap();
    let wanted = run("cpu", "COUNTS=0", home.path()).reply;
    let (with_check, launches) = (counts(home.path())[0], counts(home.path())[0]);
    assert!(launches + 200 < with_check, "{launches} launches, and {with_check} the first time");
    for eighths in 1..8 {
        let fault = format!("LAUNCHES={}", launches * eighths / 8);
        assert_falls_back(&fault, "being loaded on the CPU", &wanted, home.path());
    }
}
