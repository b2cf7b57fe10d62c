//! Chats: what is saved of them, and what the window knows of one that is open.

mod conversation;
mod file;
pub mod folder;
mod replay;
mod store;
#[cfg(test)]
mod tests;
mod turn_view;

pub use self::conversation::{Conversation, Editing, Inspection, Purpose, Speaker, TurnRequest};
pub use self::folder::{CopyId, Summary};
pub use self::replay::Pace;
pub use self::store::{Command, News, Store};
pub use self::turn_view::{SideLayout, TurnView};

/// Opens a chat as the window does, and exports it.
#[cfg(any(test, fuzzing))]
pub fn read_chat(path: &std::path::Path) -> crate::base::error::Result<()> {
    file::Header::read(path)?;
    Conversation::new(CopyId::default(), None, file::read(path)?).snapshot().to_markdown();
    Ok(())
}

#[cfg(any(test, fuzzing))]
pub fn read_recording(path: &std::path::Path) -> crate::base::error::Result<()> {
    Conversation::of_recording(crate::bench::recording::Recording::open(path)?)
        .snapshot()
        .to_markdown();
    Ok(())
}
