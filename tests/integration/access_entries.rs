//! access_entries.
