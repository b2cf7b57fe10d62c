//! `dssd inspect`

use serde_json::{Map, Value, json};

use super::Context;
use super::terminal::{inert, print, print_json};
use crate::base::error::Result;
use crate::base::hardware::describe_size;
use crate::hub::Hub;
use crate::inspect::report::{FoundModel, Machine, ModelReport, facts};
use crate::load::LoadOptions;

#[derive(clap::Args)]
pub struct Args {
    /// A model as --model takes it, or a file's URL [default: this machine, and every model on it]
    #[arg(value_name = "M")]
    target: Option<String>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let (hub, watch) = (Hub::from_env(), &context.terminal.watch);
    let machine = Machine::survey(&context.options)?;
    let Some(model) = args.target.clone().or(context.named_model.clone()) else {
        let models = machine.found_models(&context.options, &hub, watch)?;
        return match context.json {
            true => print_json(&json!({"machine": machine, "models": models})),
            false => print(&inert(&support_report(&machine, &models))),
        };
    };
    let report = machine.inspect(&LoadOptions { model, ..context.options.clone() }, &hub, watch)?;
    if context.json { print_json(&report) } else { print(&inert(&model_report(&report))) }
}

fn line(name: &str, value: &str) -> String {
    format!("  {name:<22} {value}\n")
}

fn section(title: &str, entries: &Map<String, Value>) -> String {
    let width = entries.keys().map(String::len).fold(22, usize::max).min(48);
    format!(
        "\n{title}\n{}",
        facts(entries)
            .map(|(key, value)| line(&format!("{key:<width$}"), &value))
            .collect::<String>()
    )
}

fn model_report(report: &ModelReport) -> String {
    let title = format!("{}: {}\n", report.model, report.describe_file());
    let sections = [
        ("Metadata", &report.metadata),
        ("Architecture", &report.architecture),
        ("Tokenizer", &report.tokenizer),
    ];
    let sections: String = sections.map(|(title, entries)| section(title, entries)).concat();
    let memory = report.plan.as_ref().map_or(String::new(), |plan| {
        let parts = plan.estimate.parts().into_iter().chain([("total", plan.estimate.total_bytes)]);
        let parts: String = parts.map(|(name, bytes)| line(name, &describe_size(bytes))).collect();
        format!("\nMemory, with a context of {}\n{parts}", plan.context)
    });
    format!("{title}{sections}{memory}\nPlan\n{}", plan_lines(report))
}

fn plan_lines(report: &ModelReport) -> String {
    let Some(plan) = &report.plan else {
        return line("cannot be run", report.unsupported.as_deref().unwrap_or_default());
    };
    let [needed, free, vram] = [plan.ram_bytes, plan.room.ram, plan.vram_bytes].map(describe_size);
    let all = if plan.fully_offloaded { ", which is all of them" } else { "" };
    let speed = report
        .most_tokens_per_second
        .map_or("unknown".into(), |rate| format!("{rate:.0} tokens/s for the full model"));
    [
        line("bytes per layer", &describe_size(report.bytes_per_layer.unwrap_or(0))),
        line(
            "RAM",
            &format!(
                "{needed} of {free} free: it {}",
                if plan.fits { "fits" } else { "does not fit" }
            ),
        ),
        line("layers on the GPU", &format!("{} of {}{all}", plan.gpu_layers, plan.layers)),
        if plan.gpu_layers > 0 { line("VRAM", &vram) } else { String::new() },
        line("reason", &plan.reason),
        line("bandwidth allows", &speed),
    ]
    .concat()
}

fn support_report(machine: &Machine, models: &[FoundModel]) -> String {
    let sizes = |free, total| format!("{} free of {}", describe_size(free), describe_size(total));
    let mut text = format!("dssd {}\n", machine.dssd);
    text += &line("platform", &machine.platform);
    text += &line(
        "processor",
        &format!(
            "{}, {}, threads: {}",
            machine.processor, machine.instruction_set, machine.threads
        ),
    );
    text += &line("RAM", &sizes(machine.ram_free_bytes, machine.ram_total_bytes));
    match &machine.gpu {
        Some(gpu) => {
            text += &line("GPU", &gpu.describe());
            text += &line("VRAM", &sizes(gpu.vram_free_bytes, gpu.vram_total_bytes));
        }
        None => {
            text +=
                &line("GPU", &format!("none: {}", machine.no_gpu.as_deref().unwrap_or_default()))
        }
    }
    text += &line("budget rule", machine.budget_rule);
    for FoundModel { found, report, error } in models {
        text += &format!("\n{} ({})\n", found.name, found.source);
        if found.model != found.name {
            text += &line("path", &found.model);
        }
        text += &match report {
            Some(report) => [
                line("file", &report.describe_file()),
                line("shape", &report.describe_shape()),
                plan_lines(report),
            ]
            .concat(),
            None => line("cannot be read", error.as_deref().unwrap_or_default()),
        };
    }
    if models.is_empty() {
        text + "\nNo models were found in the Hugging Face, LM Studio, Ollama or llama.cpp caches.\n"
    } else {
        text
    }
}
