//! `dssd heads`

use serde_json::{Value, json};

use super::Context;
use super::terminal::{note, print, print_json};
use crate::base::error::{Result, refuse};
use crate::base::hardware::describe_size;
use crate::draft::store::{HeadsSet, HeadsStore, Identity};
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
        /// An id from the list, such as 1a2b3c4d, `bundled`, `quick` or `none`
        id: String,
    },
    /// Delete a set of heads that was made here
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
            note(&format!(
                "The default heads of {} are now `{}`.",
                store.identity.name,
                chosen.id()
            ));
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
        if ["bundled", "calibrated", "published", "quick", "none"].contains(&id) {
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

/// A damaged choice marks no set, so that the list still shows what can be chosen.
fn is_in_use(set: &HeadsSet, store: &HeadsStore) -> bool {
    store.in_use().is_ok_and(|in_use| in_use.id() == set.id())
}

fn to_json(store: &HeadsStore) -> Result<Value> {
    let describe = |set: &HeadsSet| {
        let card = set.card(&store.identity.fingerprint);
        json!({
            "id": set.id(),
            "kind": set.kind(),
            "in_use": is_in_use(set, store),
            "origin": set.to_string(),
            "heads": card.as_ref().map(|card| &card.heads),
            "data": card.as_ref().map(|card| &card.data),
        })
    };
    let sets: Vec<Value> = store.sets()?.iter().map(describe).collect();
    Ok(
        json!({"model": store.identity.name, "fingerprint": store.identity.fingerprint, "sets": sets}),
    )
}

fn table(store: &HeadsStore) -> Result<String> {
    let mut text = format!("{}\n", store.identity.name);
    for set in store.sets()? {
        let mark = if is_in_use(&set, store) { "in use" } else { "" };
        let about = match (set.card(&store.identity.fingerprint), &set) {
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
            (None, HeadsSet::None) => "no exit heads".into(),
            (None, HeadsSet::Quick(_)) => "made when they are first wanted".into(),
            (None, HeadsSet::Trained { .. }) => format!("damaged, or from a later dssd: {set}"),
            (None, HeadsSet::Makers { format, .. }) => {
                format!("{} from its makers: {set}", format.name())
            }
            (None, _) => set.to_string(),
        };
        text += &format!("  {mark:<8}{:<12}{about}\n", set.id());
    }
    for offer in store.offers() {
        let size = describe_size(offer.megabytes * 1_000_000);
        text += &format!(
            "  {:<8}{:<12}a download of about {size}: --heads {}\n",
            "",
            offer.format.id(),
            offer.repo
        );
    }
    Ok(text)
}
