//! What the views can ask for. They change nothing themselves.

use std::ops::Range;
use std::path::PathBuf;

use crate::base::error::Error;
use crate::decode::Source;
use crate::gui::chat::{Pace, Speaker, TurnRequest};
use crate::gui::files::{Browse, Export};
use crate::gui::reply::ReplyOptions;
use crate::gui::settings::Settings;
use crate::gui::state::{Banner, Dialog, Drawer, Field, State, Tab};
use crate::load::LoadOptions;

/// All that one frame asks for.
#[derive(Default)]
pub struct Actions(Vec<Action>);

pub enum Action {
    Edit(Edit),
    View(ViewAction),
    Chat(ChatAction),
    Model(ModelAction),
    /// Loads a model by name, in the precision that it last had and on the machine's present settings.
    Choose(String),
    Load(LoadOptions),
    UseHeads(String),
    FetchDraftModel,
    /// These tokens of the inspected reply, through the lens.
    Read(Range<usize>),
    Benchmark,
    OpenRun(PathBuf),
    /// A model by name, or else the loaded one.
    Describe(Option<String>),
    Train,
    Shortlist,
    Serve,
    Tune,
    Stop,
    ClearPromptCache,
    Browse(Browse),
    /// A file came from a dialog, or was dropped on the window.
    UseFile(Browse, PathBuf),
    /// Asks first if the file exists.
    Export(Export, PathBuf),
    Replace(Export, PathBuf),
}

/// The new value of something that a control shows.
pub enum Edit {
    Settings(Box<Settings>),
    /// The open chat's.
    ReplyOptions(ReplyOptions),
    /// The options that wait for Apply.
    Wanted(LoadOptions),
    Context(usize),
    Text(Field, String),
}

/// A change to what is on show.
pub enum ViewAction {
    GoTo(Tab),
    ShowDrawer(Option<Drawer>),
    ToggleSettings,
    OpenDialog(Dialog),
    CloseDialog,
    ShowError(Error),
    CloseBanner(Banner),
    Focus(Field),
    /// The field that was to take the keyboard has it.
    Focused(Field),
    Composing(bool),
    Highlight(Option<Source>),
    Preview(bool),
    MovePin(isize),
    ChooseLayer(usize),
    /// The transcript has gone where it was sent, or the user has moved it.
    Scrolled {
        is_at_end: bool,
    },
}

/// What the picker can do beside choosing.
pub enum ModelAction {
    Search(String),
    NextPage,
    /// Lists a repository's files, or hides them.
    OpenRepo(String),
    Delete(PathBuf),
}

/// Turns are those of the open chat.
pub enum ChatAction {
    New,
    Open(PathBuf),
    Rename {
        path: PathBuf,
        title: String,
    },
    Delete(PathBuf),
    PlayRecorded,
    /// Sends what is in the composer.
    Send,
    Stop,
    Regenerate(usize),
    Ask(TurnRequest),
    StartEdit(usize, Speaker),
    CancelEdit,
    /// Takes this attachment off the message that is being edited.
    Detach(usize),
    /// Ends the editing, and with `resend` answers the message again.
    SaveEdit {
        resend: bool,
    },
    Remove(usize, Speaker),
    Undo,
    /// Makes the model in use the chat's own.
    AdoptModel,
    Inspect {
        turn: usize,
        token: Option<usize>,
    },
    /// Without a pace, it ends the replay.
    Play(usize, Option<Pace>),
    CloseComparison(usize),
    FoldPrompt(usize),
    ShowThinking(usize, bool),
}

impl ChatAction {
    pub fn turn(&self) -> Option<usize> {
        match *self {
            Self::Regenerate(turn)
            | Self::Remove(turn, _)
            | Self::StartEdit(turn, _)
            | Self::Inspect { turn, .. }
            | Self::Play(turn, _)
            | Self::CloseComparison(turn)
            | Self::FoldPrompt(turn)
            | Self::ShowThinking(turn, _)
            | Self::Ask(TurnRequest { turn, .. }) => Some(turn),
            _ => None,
        }
    }
}

impl From<ViewAction> for Action {
    fn from(action: ViewAction) -> Self {
        Self::View(action)
    }
}

impl From<ChatAction> for Action {
    fn from(action: ChatAction) -> Self {
        Self::Chat(action)
    }
}

impl From<ModelAction> for Action {
    fn from(action: ModelAction) -> Self {
        Self::Model(action)
    }
}

impl Actions {
    pub fn push(&mut self, action: impl Into<Action>) {
        self.0.push(action.into());
    }

    pub fn extend(&mut self, action: Option<impl Into<Action>>) {
        self.0.extend(action.map(Into::into));
    }

    /// Gives controls a copy of `value`, and asks for any change that they make to it.
    pub fn edit<T: Clone + PartialEq, R>(
        &mut self,
        value: &T,
        edit: impl FnOnce(T) -> Edit,
        controls: impl FnOnce(&mut T, &mut Self) -> R,
    ) -> R {
        let mut copy = value.clone();
        let result = controls(&mut copy, self);
        if copy != *value {
            self.push(Action::Edit(edit(copy)));
        }
        result
    }

    /// The same for the settings, which an earlier view of this frame may have changed too.
    pub fn edit_settings<R>(
        &mut self,
        state: &State,
        controls: impl FnOnce(&mut Settings, &mut Self) -> R,
    ) -> R {
        let changed = self.0.iter().rev().find_map(|action| match action {
            Action::Edit(Edit::Settings(settings)) => Some(Settings::clone(settings)),
            _ => None,
        });
        self.edit(
            changed.as_ref().unwrap_or(&state.settings),
            |own| Edit::Settings(own.into()),
            controls,
        )
    }

    /// Edits come first, so that a key which sends a message finds the letter that was typed just before it.
    pub fn in_order(mut self) -> Vec<Action> {
        self.0.sort_by_key(|action| !matches!(action, Action::Edit(_)));
        self.0
    }
}
