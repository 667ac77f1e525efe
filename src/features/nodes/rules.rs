//! Marks the deletion of a node as irreversible.

use crate::engine::{Effect, Reversibility, Rules, Verb};
use crate::error::Result;
use crate::model::object::Resource;

pub struct NodeRules;

impl Rules for NodeRules {
    fn reversibility(&self, effect: &Effect) -> Result<Option<Reversibility>> {
        let is_lost = effect.target.resource == Resource::nodes() && effect.verb() == Verb::Delete;
        let loss = "its pods are deleted, and only its kubelet can register it again";
        Ok(is_lost.then(|| Reversibility::Irreversible(loss.to_owned())))
    }
}
