//! `drain` and `spotConversion`.

pub mod drain;
pub mod spot;
