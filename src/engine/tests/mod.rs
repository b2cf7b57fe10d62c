mod batch;
mod exactness;
mod families;
mod formats;
mod loading;
mod makers;
mod oracles;
mod replies;
mod rules;
mod schemas;

use std::ops::Range;

use serde_json::json;

use super::costs::SharedStep;
use super::encoder::Framing;
use super::reply::Event;
use super::request::{Accuracy, Drafting, Request};
use super::session::{Runner, Session};
use super::{Engine, Parts};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::bench::stock::Stock;
use crate::decode::{Costs, Probe, Source, Step, StopReason, Target};
use crate::device::{DeviceChoice, Place};
use crate::draft::{Drafter, ProbeInput};
use crate::hub::Hub;
use crate::load::LoadOptions;
use crate::model::Wanted;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::prompts::Prompt;
use crate::text::prompts::{Message, Role};
use crate::weights::precision::Precision;
