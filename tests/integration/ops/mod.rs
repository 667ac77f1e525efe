//! Runs that no one watches.

mod fleets;
mod jobs;
mod permissions;
mod reports;
mod schedules;
mod windows;
