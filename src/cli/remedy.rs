//! Remedies in the command line's words.

use crate::base::remedy::{Remedy, Smaller};

const OVERRULE: &str =
    "If more memory can be had than the system reports, say how much with --ram.";

pub fn with_flags(remedy: &Remedy) -> String {
    match remedy {
        Remedy::UseCpu => "The CPU is still on offer: pass --device cpu.".into(),
        Remedy::ShortenOrRaiseContext(most) => {
            format!("Shorten it, or raise --context (up to {most}).")
        }
        Remedy::Shrink(ways) => {
            let precision = |name: &str| format!("--precision {name}");
            format!(
                "It would fit with {}. {OVERRULE}",
                Smaller::list(ways, precision, |tokens| format!("--context {tokens}"), " ")
            )
        }
        Remedy::FreeMemory => format!("{remedy} {OVERRULE}"),
        Remedy::LowerConcurrency => "Lower --concurrency or --context.".into(),
        Remedy::SkipTemplate => "Change the messages, or pass --raw to skip the template.".into(),
        Remedy::OtherHeads => {
            "Use that model, pass --heads none, or make new heads with `dssd train`.".into()
        }
        Remedy::NameHeads => "Pass --heads, or run `dssd train`.".into(),
        Remedy::OtherFolder => "Or choose another --out.".into(),
        Remedy::GiveData => "Pass --data.".into(),
        Remedy::SkipStock => "Leave out --stock.".into(),
    }
}
