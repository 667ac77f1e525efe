//! How far the replacement of a group's instances has come.

use super::{Roll, is_cordoned};
use crate::engine::Effect;
use crate::features::nodes::aws::instance::Instance;
use crate::features::nodes::aws::scaling_group::ScalingGroup;
use crate::model::object::Resource;
use crate::model::object::health::is_ready;

pub struct Census<'a> {
    roll: &'a Roll<'a>,
    /// The group as it was when its purchase options changed.
    start: &'a ScalingGroup,
    /// The instances that are still to be drained and terminated.
    pub due: Vec<&'a Instance>,
    staying: Vec<&'a Instance>,
    /// How many have been terminated.
    ended: usize,
}

impl<'a> Census<'a> {
    pub fn of(
        roll: &'a Roll<'a>,
        start: &'a ScalingGroup,
        outgoing: &[&str],
        done: &[Effect],
    ) -> Self {
        let is_termination = |it: &&Effect| it.has_no_undo() && Instance::is_at(&it.target);
        let ended: Vec<_> = done.iter().filter(is_termination).map(|it| &it.target.name).collect();
        let is_due = |it: &&Instance| {
            let cordoned = roll.node_of(it).filter(|node| is_cordoned(node));
            let cordoned = cordoned.map(|node| Resource::nodes().reference(node));
            outgoing.contains(&it.id.as_str())
                || cordoned.is_some_and(|node| done.iter().any(|it| it.target == node))
        };
        // AWS may list an instance as in service for a moment after it was told to terminate it.
        let (due, staying) =
            roll.group.in_service().filter(|it| !ended.contains(&&it.id)).partition(is_due);
        Self { roll, start, due, staying, ended: ended.len() }
    }

    fn is_serving(&self, instance: &Instance) -> bool {
        self.roll.node_of(instance).is_some_and(is_ready)
    }

    /// Whether it has been launched since the start, and is to stay.
    pub fn is_newcomer(&self, instance: &Instance) -> bool {
        self.staying.iter().any(|it| it.id == instance.id)
            && self.start.status.instances.iter().all(|it| it.id != instance.id)
    }

    fn strength(&self) -> usize {
        self.due.len() + self.staying.iter().filter(|it| self.is_serving(it)).count()
    }

    /// Returns how many ready nodes the group is short of its desired size.
    pub fn lacking(&self) -> usize {
        self.roll.group.status.desired.saturating_sub(self.strength())
    }

    /// Whether it looks whole only because its size was lowered in place of a successor's coming.
    pub fn has_shrunk(&self) -> bool {
        let come = self.staying.iter().filter(|it| self.is_serving(it) && self.is_newcomer(it));
        self.lacking() == 0
            && self.strength() < self.start.status.desired
            && come.count() < self.ended
    }

    /// Whether only AWS's own moves remain. One that keeps adding instances is left to it in the end.
    pub fn is_settling(&self) -> bool {
        self.due.is_empty()
            && self.lacking() == 0
            && self.ended <= 2 * self.start.status.instances.len()
    }

    /// Finds an instance that has been launched, and is no ready node yet.
    pub fn starting(&self) -> Option<&Instance> {
        let mut instances = self.roll.group.status.instances.iter();
        instances.find(|it| {
            it.state.starts_with("Pending") || (!self.is_serving(it) && self.is_newcomer(it))
        })
    }

    fn count_in(&self, zone: &str) -> usize {
        self.staying.iter().filter(|it| it.zone == zone).count()
    }

    pub fn is_uneven(&self) -> bool {
        let counts = || self.roll.group.status.zones.iter().map(|zone| self.count_in(zone));
        counts().max() > counts().min().map(|fewest| fewest + 1)
    }

    pub fn has_surplus(&self) -> bool {
        self.staying.len() > self.roll.group.status.desired
    }

    /// Picks the instance that AWS would end first: one in the fullest zone.
    pub fn most_crowded(&self) -> Option<&'a Instance> {
        self.staying
            .iter()
            .copied()
            .max_by_key(|it| (self.count_in(&it.zone), self.is_newcomer(it)))
    }
}
