//! Recognises secrets, hides them in what is shown, and encrypts them in what is stored.

mod blocks;
mod credential;
mod forms;
pub mod key;
mod known;
pub mod mask;
pub mod names;
pub mod passphrase;
mod patterns;
pub mod public_digest;
mod spellings;
pub mod vault;
