//! A reply, as it is saved and as the window knows it. The widgets draw these, and a chat holds them.

mod options;
mod run;
pub mod saved;
pub mod verdict;
mod view;

pub use self::options::ReplyOptions;
pub use self::run::{Pane, ReplyUpdate, Run};
pub use self::saved::{Answer, Author, Chat, ChatInfo, Figures, Setup, Turn};
pub use self::verdict::Verdict;
pub use self::view::{Fate, ReplyView, Row, Standing};
