//! What the binary says when a GPU is too old, too small, or lost.
#![cfg(all(test, target_os = "linux", target_arch = "x86_64"))]

use std::process::Command;

#[test]
#[ignore = "needs g++"]
fn each_fault_is_a_clear_error_and_the_cpu_stays_on_offer() {
    let run = |device: &str, (name, value): (&str, &str)| {
        let mut command = Command::new("tests/cuda/emulate.sh");
        command.arg(env!("CARGO_BIN_EXE_dssd")).env(format!("EMULATED_GPU_{name}"), value);
        command.args(
            "generate Hello --model tests/fixtures/tiny-qwen3 --heads none --max-tokens 4 --device"
                .split(' '),
        );
        let output = command.arg(device).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let faults = [
        (("VERSION", "11080"), "runs CUDA 11.8", true),
        (("CAPABILITY", "61"), "compute capability 6.1", true),
        (("MEMORY", "100000000"), "the GPU's budget", true),
        (("LAUNCHES", "60"), "failed or was lost", false),
    ];
    for (fault, cause, is_seen_at_once) in faults {
        let (code, message) = run("cuda", fault);
        assert!(
            code == Some(1) && message.contains(cause) && message.contains("--device cpu"),
            "{message}"
        );
        if is_seen_at_once {
            let (code, message) = run("auto", fault);
            assert!(
                code == Some(0) && message.contains(cause) && message.contains("on cpu"),
                "{message}"
            );
        }
    }
}
