//! Drains and moves to Spot.

pub mod drain;
pub mod spot;
