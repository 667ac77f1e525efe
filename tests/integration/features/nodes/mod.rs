//! Drains, and the steps that replace machines.

mod cloud;
pub mod drain;
mod replace;
pub mod spot;
