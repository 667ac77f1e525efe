//! Lays a run's steps out from top to bottom, a stage to a row.

use std::collections::HashMap;

use serde::Serialize;

use crate::engine::journal::StepNode;

const BOX: (usize, usize) = (190, 46);
const GAP: (usize, usize) = (20, 34);

#[derive(Default, Serialize)]
pub struct Drawing {
    width: usize,
    height: usize,
    /// The corner of each step's box, in the steps' order.
    corners: Vec<(usize, usize)>,
    /// SVG paths.
    edges: Vec<String>,
}

pub fn draw(steps: &[StepNode]) -> Drawing {
    let mut places: HashMap<&str, (usize, usize)> = HashMap::new();
    let mut filled: Vec<usize> = Vec::new();
    for step in steps {
        let needed = step.needs.iter().filter_map(|need| places.get(need.as_str()));
        let row = needed.map(|(row, _)| row + 1).max().unwrap_or(0);
        filled.resize(filled.len().max(row + 1), 0);
        places.insert(&step.id, (row, filled[row]));
        filled[row] += 1;
    }
    let widest = filled.iter().copied().max().unwrap_or(0);
    let across = BOX.0 + GAP.0;
    let down = BOX.1 + GAP.1;
    let corner = |id: &str| {
        let (row, column) = *places.get(id)?;
        Some((GAP.0 / 2 + column * across + (widest - filled[row]) * across / 2, 2 + row * down))
    };
    let edge = |from: &str, to: &str| {
        let (x1, top) = corner(from)?;
        let (x2, y2) = corner(to)?;
        let x1 = x1 + BOX.0 / 2;
        let y1 = top + BOX.1;
        let x2 = x2 + BOX.0 / 2;
        Some(format!("M{x1} {y1} C{x1} {middle} {x2} {middle} {x2} {y2}", middle = (y1 + y2) / 2))
    };
    Drawing {
        width: widest * across,
        height: (filled.len() * down + 4).saturating_sub(GAP.1),
        corners: steps.iter().filter_map(|step| corner(&step.id)).collect(),
        edges: steps
            .iter()
            .flat_map(|step| step.needs.iter().filter_map(|need| edge(need, &step.id)))
            .collect(),
    }
}
