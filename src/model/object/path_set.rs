//! Many field paths, of which those that overlap another path are found without a search.

use std::collections::HashMap;

use super::{FieldPath, Segment};

/// A tree of paths. A path that is added twice counts twice.
#[derive(Default)]
pub struct PathSet {
    /// How many paths end here.
    here: usize,
    /// How many end further in.
    inside: usize,
    children: HashMap<Segment, Self>,
}

impl PathSet {
    pub fn insert(&mut self, path: FieldPath) {
        let end = path.0.into_iter().fold(self, |node, segment| {
            node.inside += 1;
            node.children.entry(segment).or_default()
        });
        end.here += 1;
    }

    /// Counts the paths that lie inside `path`, or that it lies inside.
    pub fn count_overlapping(&self, path: &FieldPath) -> usize {
        let (mut node, mut around) = (self, 0);
        for segment in &path.0 {
            around += node.here;
            let Some(child) = node.children.get(segment) else { return around };
            node = child;
        }
        around + node.here + node.inside
    }

    /// Counts the empty paths, which stand for the whole object.
    pub fn count_whole(&self) -> usize {
        self.here
    }

    pub fn overlaps(&self, path: &FieldPath) -> bool {
        self.count_overlapping(path) > 0
    }
}

impl FromIterator<FieldPath> for PathSet {
    fn from_iter<I: IntoIterator<Item = FieldPath>>(paths: I) -> Self {
        let mut set = Self::default();
        paths.into_iter().for_each(|path| set.insert(path));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_what_a_search_would() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut path = || {
                FieldPath::of(
                    (0..random.usize(..4))
                        .map(|_| ["a", "b"][random.usize(..2)])
                        .collect::<Vec<_>>(),
                )
            };
            let (paths, asked) = (Vec::from_iter((0..6).map(|_| path())), path());
            let searched = paths.iter().filter(|it| it.overlaps(&asked)).count();
            assert_eq!(
                PathSet::from_iter(paths).count_overlapping(&asked),
                searched,
                "seed {seed}"
            );
        }
    }
}
