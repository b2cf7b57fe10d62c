//! What the worker tells the window.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::HeadsChoice;
use super::model_list::{Capacity, Listing};
use crate::base::error::Result;
use crate::base::watch::Progress;
use crate::bench::compare::Side;
use crate::bench::sweep::Sweep;
use crate::draft::calibration::Calibration;
use crate::draft::store::HeadsSet;
use crate::engine::encoder::Encoder;
use crate::gui::reply::{Author, ReplyUpdate};
use crate::hub::catalogue::MakersEntry;
use crate::inspect::lens::TokenLens;
use crate::inspect::preview::Preview;
use crate::inspect::report::{Machine, ModelReport};
use crate::load::{DraftModelState, LoadOptions};
use crate::serve::http::Traffic;
use crate::serve::tune::Tuned;
use crate::serve::tune::controller::Trial;

pub enum Update {
    Surveyed(Capacity),
    /// What was asked to be loaded is a folder that holds these.
    FolderOfModels(Vec<Listing>),
    Progress(Progress),
    /// `None` once the old model has been freed.
    Model(Option<Box<ModelInfo>>),
    Reply(ReplyUpdate),
    /// From this token of the reply on.
    Lenses(usize, Vec<TokenLens>),
    Previewed(Box<Preview>),
    Swept(Box<Sweep>),
    Saved(PathBuf),
    Notice(String),
    Described(Box<Description>),
    Listening(SocketAddr),
    Traffic(Traffic),
    Trial(Side, Trial),
    Tuned(Box<Tuned>),
    ServedReplyEnded(Result<()>),
    Ended(Result<()>),
    /// The job ended in a panic, and the model has been freed.
    Crashed,
}

#[derive(Clone)]
pub struct ModelInfo {
    pub options: LoadOptions,
    pub author: Author,
    pub device: String,
    pub encoder: Encoder,
    pub context: usize,
    /// The longest that the model allows.
    pub most_context: usize,
    pub can_think: bool,
    pub heads: Vec<HeadsChoice>,
    pub heads_on_offer: Vec<&'static MakersEntry>,
    pub heads_in_use: HeadsSet,
    /// Those are the quick ones, and have yet to be made.
    pub lacks_quick_heads: bool,
    pub draft_model: DraftModelState,
    pub heads_score_all_tokens: bool,
    pub calibration: Calibration,
    pub can_resume_training: bool,
    pub notes: Vec<String>,
}

impl ModelInfo {
    pub fn can_use_heads(&self) -> bool {
        self.lacks_quick_heads || !self.author.head_depths.is_empty()
    }

    pub fn can_use_levels(&self) -> bool {
        self.lacks_quick_heads || !self.calibration.levels.is_empty()
    }
}

pub struct Description {
    pub options: LoadOptions,
    pub machine: Machine,
    pub report: ModelReport,
    /// Of the model that is loaded, for the forecast of training.
    pub rows_per_second: Option<f64>,
}
