//! Runs that no one watches.

mod fleets;
mod jobs;
mod permissions;
mod pipeline;
mod reports;
mod schedules;
mod windows;
