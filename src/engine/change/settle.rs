//! Finds out what became of a change whose reply never came.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Effect, Verb};
use crate::clients::{Clients, aws};
use crate::error::Result;
use crate::model::object::{Object, read_packed};

/// One read from AWS may miss a write that has landed, so the verdict that it has not takes several.
const SECOND_LOOKS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(200), Duration::from_millis(400)];

/// What became of one of a change's effects. One that did not happen has no entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase", from = "StoredOutcome")]
pub enum WriteOutcome {
    Landed {
        index: usize,
        after: Option<Object>,
    },
    /// The write was not seen, but it may still land.
    #[serde(rename = "inDoubt")]
    Unconfirmed {
        index: usize,
    },
}

/// serde reads a tagged enum through a copy of its content, which could not stay packed.
#[derive(Deserialize)]
struct StoredOutcome {
    state: StoredState,
    index: usize,
    #[serde(default, deserialize_with = "read_packed")]
    after: Option<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum StoredState {
    Landed,
    InDoubt,
}

impl From<StoredOutcome> for WriteOutcome {
    fn from(StoredOutcome { state, index, after }: StoredOutcome) -> Self {
        match state {
            StoredState::Landed => Self::Landed { index, after },
            StoredState::InDoubt => Self::Unconfirmed { index },
        }
    }
}

/// Looks in the cluster for the effects that are unconfirmed, each given with its index.
pub async fn settle(
    clients: &Clients,
    effects: impl IntoIterator<Item = (usize, &Effect)>,
    may_still_land: bool,
) -> Result<Vec<WriteOutcome>> {
    let effects = Vec::from_iter(effects);
    let targets = Vec::from_iter(effects.iter().map(|(_, it)| &it.target));
    let mut live = clients.get_all(&targets).await;
    for pause in SECOND_LOOKS.into_iter().filter(|_| !may_still_land) {
        let may_lag = |((_, effect), live): (&(_, &Effect), &Result<Option<Object>>)| {
            aws::is_aws_object(&effect.target)
                && live.as_ref().is_ok_and(|live| effect.observed(live.as_ref()).is_none())
        };
        if effects.iter().zip(&live).any(may_lag) {
            tokio::time::sleep(pause).await;
            live = clients.get_all(&targets).await;
        }
    }
    let mut outcomes = Vec::new();
    let mut began = effects.first().is_some_and(|(index, _)| *index > 0);
    for ((index, effect), live) in effects.into_iter().zip(live) {
        // A consequence counts only if its cause has landed. Other effects are checked alone.
        let follows = index > 0 && (effect.is_consequence() || effect.verb() == Verb::Delete);
        let observed = effect.observed(live?.as_ref()).filter(|_| !follows);
        began |= observed.is_some();
        outcomes.extend(match observed {
            Some(effect) => Some(WriteOutcome::Landed { index, after: effect.after }),
            None if began && follows => {
                Some(WriteOutcome::Landed { index, after: effect.after.clone() })
            }
            None => may_still_land.then_some(WriteOutcome::Unconfirmed { index }),
        });
    }
    Ok(outcomes)
}
