//! `dssd bench`, `dssd check` and `dssd synthetic`: the commands for trying a machine out.

use std::path::PathBuf;

use serde_json::json;

use super::Context;
use super::terminal::{print, print_json};
use super::values::count;
use crate::base::error::{Result, refuse};
use crate::bench::expectation::Expectation;
use crate::bench::machine::{self, Summary};
use crate::inspect::check;
use crate::inspect::synthetic::{self, KnownShape, Mix};
use crate::weights::checkpoint::Headers;

#[derive(clap::Args)]
pub struct BenchArgs {
    /// How many tokens are cached
    #[arg(long, value_name = "N", default_value_t = 100)]
    position: usize,
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = count(10_000))]
    repeats: usize,
}

#[derive(clap::Args)]
pub struct SyntheticArgs {
    shape: KnownShape,
    #[arg(long = "type", value_name = "TYPE", default_value = "BF16", ignore_case = true)]
    mix: Mix,
    /// The GGUF file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub fn synthetic(args: &SyntheticArgs, context: &Context) -> Result<()> {
    context.terminal.catch_interrupts();
    context.check_outputs([&args.out], [])?;
    let is_real = |headers: Headers| {
        headers.gguf.is_some_and(|metadata| {
            metadata.get("general.name").is_none_or(|name| name != synthetic::NAME)
        })
    };
    if args.out.is_file() && Headers::open(&args.out).is_ok_and(is_real) {
        refuse!(
            "{} is a real model, which would be lost. Choose another name.",
            args.out.display()
        );
    }
    let shape = args.shape.shape();
    let encoding = |name: &str, layer| args.mix.encoding(&shape, name, layer);
    shape.write(&args.out, &encoding, &context.terminal.watch)?;
    if context.json {
        print_json(&json!({"path": args.out.to_string_lossy()}))
    } else {
        print(&format!("Wrote {}\n", args.out.display()))
    }
}

pub fn check(context: &Context) -> Result<()> {
    let findings = check::check(&context.options, &context.terminal.watch)?;
    context.terminal.clear_progress();
    let passed = findings.iter().all(|finding| finding.passed);
    if context.json {
        print_json(&json!({"passed": passed, "findings": findings}))?;
    } else {
        for finding in &findings {
            print(&format!(
                "{:<7}{:<9.1e}{}\n",
                if finding.passed { "ok" } else { "FAILED" },
                finding.error,
                finding.check
            ))?;
        }
    }
    if !passed {
        refuse!(
            "the GPU gave wrong results, which is a bug in dssd. Use --device cpu, and please report this."
        );
    }
    Ok(())
}

pub fn bench(args: &BenchArgs, context: &Context) -> Result<()> {
    let mut engine = context.load(None)?;
    let report =
        machine::measure(&mut engine, args.position, args.repeats, &context.terminal.watch)?;
    context.terminal.clear_progress();
    if context.json {
        return print_json(&report);
    }
    let line = |name: &str, Summary { median, range: [low, high] }| {
        print(&format!("{name:<20} {median:>7.2}  ({low:.2} to {high:.2})\n"))
    };
    print(&format!("{}, {}\n", report.processor, report.device))?;
    line("memory read, GB/s", report.read_gigabytes_per_second)?;
    line("plain steps/s", report.steps_per_second)?;
    line("share of bandwidth", report.bandwidth_share)?;
    for (rows, cost) in (1..).zip(report.row_costs).skip(1) {
        line(&format!("cost of {rows} rows"), cost)?;
    }
    print("\nAt these costs, drafts should speed decoding up by about:\n")?;
    for Expectation { text, chance, speedup, .. } in report.expected_speedups {
        let right = 100.0 * chance;
        print(&format!("{text:<20} {speedup:>6.1}x  (if {right:.0}% of drafts are right)\n"))?;
    }
    print("`dssd compare` measures it on your own prompts.\n")
}
