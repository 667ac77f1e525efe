//! spot.
