//! Text for people. All of it goes through a [`page::Page`], which keeps escape codes out.

pub mod ending;
pub mod error;
mod fields;
mod findings;
pub mod html;
pub mod json;
pub mod markdown;
pub mod page;
pub mod progress;
pub mod report;
pub mod scan;
pub mod status;
