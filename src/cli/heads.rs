//! `dssd heads`

use serde_json::{Value, json};

use super::Context;
use super::terminal::{note, print, print_json};
use crate::base::error::{Result, refuse};
use crate::draft::store::{HeadsSet, HeadsStore, Identity, Kind};
use crate::hub::Hub;
use crate::weights::checkpoint::Checkpoint;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every model's heads, or with --model one model's. This is the default
    List,
    /// Make a set of heads its model's default
    Use {
        /// An id from the list, such as 1a2b3c4d, `bundled` or `none`
        id: String,
    },
    /// Delete a set of heads that was trained or calibrated here
    Remove {
        /// An id from the list
        id: String,
    },
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let hub = Hub::from_env();
    let Some(home) = &hub.data_home else {
        refuse!("there is no home folder to keep heads in. Set DSSD_HOME to one.");
    };
    let stores = match context.named_model {
        Some(_) => Vec::from_iter(store_of_model(context, &hub)?),
        None => HeadsStore::all(home)?,
    };
    let shown = match &args.action {
        None | Some(Action::List) => stores,
        Some(Action::Use { id }) => {
            let store = owner(id, stores, context, &hub)?;
            let chosen = store.choose(id)?;
            note(&format!("The default heads of {} are now `{}`.", store.identity.name, chosen.id));
            vec![store]
        }
        Some(Action::Remove { id }) => {
            let store = owner(id, stores, context, &hub)?;
            store.remove(id)?;
            note(&format!("Removed the heads `{id}` of {}.", store.identity.name));
            vec![store]
        }
    };
    if context.json {
        let models = shown.iter().map(to_json).collect::<Result<Vec<_>>>()?;
        return print_json(&json!({"models": models}));
    }
    print(&shown.iter().map(table).collect::<Result<Vec<_>>>()?.join("\n"))
}

/// A store is found by the model's weights, which are never downloaded for this.
fn store_of_model(context: &Context, hub: &Hub) -> Result<Option<HeadsStore>> {
    let location = context.options.location()?;
    let Some(path) = hub.local_model(&location) else {
        refuse!(
            "{} is not on this machine. Run it once, or name another with --model.",
            location.name()
        );
    };
    let identity = Identity::of(&location, &Checkpoint::open(&path)?)?;
    Ok(context.options.heads_store(&identity, hub))
}

/// A trained set's id tells its model. A name that every model has means the default model's.
fn owner(
    id: &str,
    mut stores: Vec<HeadsStore>,
    context: &Context,
    hub: &Hub,
) -> Result<HeadsStore> {
    if context.named_model.is_none() {
        if [Kind::Bundled, Kind::Calibrated, Kind::Published, Kind::None]
            .map(Kind::name)
            .contains(&id)
        {
            stores = Vec::from_iter(store_of_model(context, hub)?);
        } else {
            stores.retain(|store| store.find(id).is_ok_and(|set| store.owns(&set)));
        }
    }
    match stores.len() {
        0 => refuse!("no model has heads called `{id}`. `dssd heads` lists them."),
        1 => Ok(stores.remove(0)),
        _ => refuse!("several models have the heads `{id}`. Name one with --model."),
    }
}

fn to_json(store: &HeadsStore) -> Result<Value> {
    let describe = |HeadsSet { id, kind, origin, card, is_default }| {
        let heads = card.as_ref().map(|card| &card.heads);
        let data = card.as_ref().map(|card| &card.data);
        json!({"id": id, "kind": kind, "in_use": is_default, "origin": origin.to_string(), "heads": heads, "data": data})
    };
    let sets: Vec<Value> = store.sets()?.into_iter().map(describe).collect();
    Ok(
        json!({"model": store.identity.name, "fingerprint": store.identity.fingerprint, "sets": sets}),
    )
}

fn table(store: &HeadsStore) -> Result<String> {
    let mut text = format!("{}\n", store.identity.name);
    for set in store.sets()? {
        let mark = if set.is_default { "in use" } else { "" };
        let about = match (&set.card, set.kind) {
            (Some(card), _) => {
                let agreements: Vec<String> = card
                    .heads
                    .iter()
                    .map(|head| format!("{:.2} at depth {}", head.agreement, head.depth))
                    .collect();
                format!(
                    "agreement {}; trained on {} tokens",
                    agreements.join(", "),
                    card.data.training_tokens
                )
            }
            (None, Kind::None) => "no exit heads".into(),
            (None, Kind::Trained) => format!("damaged, or from a later dssd: {}", set.origin),
            (None, _) => set.origin.to_string(),
        };
        text += &format!("  {mark:<8}{:<12}{about}\n", set.id);
    }
    Ok(text)
}
