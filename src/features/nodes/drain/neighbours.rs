//! Where each pod is, or is expected to go, for the rules that place a pod by other pods.

use crate::model::object::{LabelIndex, Object, Selector};

/// A pod, and the node that it is on or is expected to move to.
pub type PodOnNode<'a> = (&'a Object, &'a Object);

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Settled(&'a Object),
    /// It is still on this node, and moves later.
    Waiting(&'a Object),
    Nowhere,
}

pub struct Neighbours<'a> {
    pods: Vec<(&'a Object, Place<'a>)>,
    index: LabelIndex<'a>,
}

impl<'a> Neighbours<'a> {
    pub fn new(pods: impl IntoIterator<Item = (&'a Object, Place<'a>)>) -> Self {
        let pods = Vec::from_iter(pods);
        Self { index: LabelIndex::new(pods.iter().map(|(pod, _)| &***pod)), pods }
    }

    /// Moves the pod that was given at this position.
    pub fn put(&mut self, at: usize, place: Place<'a>) {
        self.pods[at].1 = place;
    }

    /// Returns the selected pods that stay where they are.
    pub fn settled(
        &self,
        selector: &Selector,
    ) -> impl Iterator<Item = PodOnNode<'a>> + use<'a, '_> {
        self.index.selected_by(selector).into_iter().filter_map(|at| match self.pods[at] {
            (pod, Place::Settled(node)) => Some((pod, node)),
            _ => None,
        })
    }

    /// Returns the selected pods that are on a node, if only for now.
    pub fn present(
        &self,
        selector: &Selector,
    ) -> impl Iterator<Item = PodOnNode<'a>> + use<'a, '_> {
        self.index.selected_by(selector).into_iter().filter_map(|at| match self.pods[at] {
            (pod, Place::Settled(node) | Place::Waiting(node)) => Some((pod, node)),
            _ => None,
        })
    }
}
