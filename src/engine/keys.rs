//! The keys of one cluster: finds them, and keeps them in two places before one is used.

use std::cell::Cell;

use tokio::sync::OnceCell;

use super::codes::STATE_KEY_UNKEPT;
use super::{Action, Change, Effect, Environment, Event, Session, connect};
use crate::clients::k8s::{Api, keys};
use crate::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::object::ObjectRef;
use crate::model::object::config::secret_hashes;
use crate::support::secrets::key::{FOLDER_VARIABLE, Key, KeyFolder};
use crate::support::secrets::passphrase;
use crate::support::secrets::vault::Vault;

pub(super) struct ClusterKeys {
    pub secret: ObjectRef,
    /// The cluster's own come first, so that a team shares one. The first encrypts.
    pub all: Vec<Key>,
    /// How many of them the cluster has.
    in_cluster: usize,
    /// Whether the preview has found that the run will use the key.
    pub is_needed: Cell<bool>,
    kept: OnceCell<()>,
}

impl ClusterKeys {
    pub async fn read(api: &Api, cluster: &str, env: &Environment) -> Result<Self> {
        Self::with(api.keys(&keys::location(&env.lock_namespace)).await?, cluster, env)
    }

    /// Adds this machine's keys to the cluster's. If there is none it generates one, which is saved
    /// only once it is needed.
    pub fn with(mut all: Vec<Key>, cluster: &str, env: &Environment) -> Result<Self> {
        let secret = keys::location(&env.lock_namespace);
        let in_cluster = all.len();
        for key in env.state.vault.folder.iter().flat_map(|folder| folder.of_cluster(cluster)) {
            if !all.contains(&key) {
                all.push(key);
            }
        }
        if all.is_empty() {
            all.push(Key::generate()?);
        }
        Ok(Self { secret, all, in_cluster, is_needed: Cell::new(false), kept: OnceCell::new() })
    }
}

/// Returns a vault that also has the keys in the cluster, for a command that needs no session.
pub async fn vault_of_cluster(env: &Environment) -> Result<Vault> {
    let keys = connect(env).await?.clients.api.keys(&keys::location(&env.lock_namespace)).await?;
    Ok(env.state.vault.with_keys(&keys))
}

impl Session {
    /// Whether making this change may store a secret, or a checksum of one.
    pub(super) fn uses_key(&self, change: &Change) -> bool {
        let states = || change.effects.iter().flat_map(|it| it.before.iter().chain(&it.after));
        let stores_secret = || {
            matches!(change.action, Action::Save(_) | Action::Run(_))
                || change.effects.iter().any(Effect::holds_secret)
        };
        states().any(|object| !secret_hashes(object).is_empty())
            || (!self.env.state.vault.has_passphrase() && stores_secret())
    }

    /// Returns the folder for this machine's copy. In the state directory it would protect nothing.
    fn key_folder(&self) -> Option<&KeyFolder> {
        let [state, keys] = [self.env.state.path(), &self.env.state.vault.folder.as_ref()?.path]
            .map(|path| std::path::absolute(path).unwrap_or_default());
        self.env.state.vault.folder.as_ref().filter(|_| !keys.starts_with(state))
    }

    /// Reports that the key could not be kept anywhere lasting. It writes nothing.
    pub(super) async fn check_key(&self) -> Option<Finding> {
        let keys = &self.keys;
        let is_local = self.key_folder().is_some_and(|it| it.is_lasting && it.is_writable());
        if keys.in_cluster > 0 || is_local {
            return None;
        }
        let refusal = self.clients.api.add_keys(&keys.secret, &keys.all, true).await.err()?;
        let Error { message, hint, .. } = unkept(&keys.secret, &refusal.to_string());
        Some(Finding::new(STATE_KEY_UNKEPT, &keys.secret, message, hint.unwrap_or_default()))
    }

    /// Returns the vault that encrypts for this cluster, once its key is safe.
    pub async fn sealing_vault(&self) -> Result<&Vault> {
        self.keep_keys().await.map(|()| &self.env.state.vault)
    }

    /// Saves the keys on this machine and in the cluster. It fails unless one lasting copy exists.
    pub(super) async fn keep_keys(&self) -> Result<()> {
        let ClusterKeys { secret, all, in_cluster, kept, .. } = &self.keys;
        let keep = async || {
            let local = self.key_folder().ok_or_else(|| Error::new("there is no folder for it"));
            let local = local.and_then(|folder| {
                all.iter().try_for_each(|key| folder.save(&self.cluster.uid, key)).map(|()| folder)
            });
            let mut shared = Ok(());
            if *in_cluster < all.len() {
                shared = self.clients.api.add_keys(secret, &all[*in_cluster..], false).await;
            }
            let message = match (local, shared) {
                (Ok(_), _) if *in_cluster > 0 => return Ok(()),
                (Ok(folder), Ok(())) => format!(
                    "secrets in the state are encrypted; their key is now in {secret} and in {}",
                    folder.path.display()
                ),

                // A server that is only down for now is no reason to do without its copy.
                (_, Err(cause)) if !cause.is_refusal() && !cause.is_not_found() => {
                    return Err(cause.into());
                }
                (Ok(folder), Err(cause)) if folder.is_lasting => format!(
                    "the key to the state's secrets is only in {}, so keep a copy; {cause}",
                    folder.path.display()
                ),
                (_, Err(cause)) if *in_cluster == 0 => {
                    return Err(unkept(secret, &cause.to_string()));
                }
                (Err(cause), _) => format!(
                    "the key to the state's secrets is only in {secret}, so backups need this cluster; {cause}"
                ),
                (Ok(_), Err(_)) => return Ok(()),
            };
            self.emit(Event::Notice { message });
            Ok(())
        };
        kept.get_or_try_init(keep).await.copied()
    }
}

fn unkept(secret: &ObjectRef, refusal: &str) -> Error {
    Error::new(format!(
        "the run would encrypt secrets with a key that has no lasting place: this machine has no \
         folder that is sure to stay, and {refusal}"
    ))
    .hint(format!(
        "grant `get`, `create` and `patch` on {secret}, or set {FOLDER_VARIABLE} to a folder that \
         lasts; {} does for all but checksums",
        passphrase::VARIABLE
    ))
}
