//! What a user can change to get past an error. It is data, so that each front end can name its own
//! controls: the words here name none, and suit the library, the server and the window.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    UseCpu,
    /// The context can be raised as far as this.
    ShortenOrRaiseContext(usize),
    /// The model would fit with any one of these.
    Shrink(Vec<Smaller>),
    FreeMemory,
    LowerConcurrency,
    SkipTemplate,
    OtherHeads,
    NameHeads,
    OtherFolder,
    GiveData,
    SkipStock,
}

/// Settings that together take less memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Smaller {
    pub precision: Option<&'static str>,
    pub context: Option<usize>,
}

impl Smaller {
    /// Lists ways to fit, with each setting worded by the caller.
    pub fn list(
        ways: &[Self],
        precision: fn(&str) -> String,
        context: fn(usize) -> String,
        joint: &str,
    ) -> String {
        let word = |way: &Self| {
            let settings = way.precision.map(precision).into_iter().chain(way.context.map(context));
            settings.collect::<Vec<_>>().join(joint)
        };
        ways.iter().map(word).collect::<Vec<_>>().join(" or ")
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sentence = match self {
            Self::UseCpu => "The model can still run on the CPU.",
            Self::ShortenOrRaiseContext(most) => {
                &format!("Shorten it, or load the model with a longer context (up to {most}).")
            }
            Self::Shrink(ways) => {
                let precision = |name: &str| format!("the precision {name}");
                let ways = Smaller::list(
                    ways,
                    precision,
                    |tokens| format!("a context of {tokens}"),
                    " and ",
                );
                &format!("It would fit with {ways}.")
            }
            Self::FreeMemory => "Choose a smaller model, or free some memory.",
            Self::LowerConcurrency => "Lower the concurrency or the context.",
            Self::SkipTemplate => "Change the messages, or send the text as a raw completion.",
            Self::OtherHeads => "Use that model, go without heads, or train new ones.",
            Self::NameHeads => "Name some heads, or train them.",
            Self::OtherFolder => "Or choose another folder.",
            Self::GiveData => "Give it prompts to train on.",
            Self::SkipStock => "Leave candle's own model out.",
        };
        formatter.write_str(sentence)
    }
}
