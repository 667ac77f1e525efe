//! The step kinds of this feature.

pub mod drain;
mod grants;
mod instance_types;
pub mod replace;
pub mod spot;
